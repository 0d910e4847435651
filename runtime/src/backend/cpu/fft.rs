//! Fourier transforms of short signals, by Stockham's algorithm with a signal in each SIMD lane.
//!
//! A real signal is read as half as many complex numbers, and one more step [unmixes](unmix) the
//! transforms of its even and its odd elements. An inverse is the forward transform with the real and
//! the imaginary parts swapped, before and after.

use super::operands::OperandMemory;
use super::scratch::Scratch;
use super::simd::vectorised;
use crate::DType;
use minxla_compiler::cpu::FftStage;
use minxla_compiler::ops::FftKind;
use ndarray::NdFloat;
use pulp::Arch;
use pulp::bytemuck::{Pod, cast_slice_mut};
use std::array::from_fn;
use std::f64::consts::TAU;
use std::ops::{Add, Range, Sub};

/// The signals of a task.
const LANES: usize = 8;

/// The real parts of one element of each signal, and then the imaginary ones.
type Element<T> = [[T; LANES]; 2];

pub(super) struct LoadedFft {
    stage: FftStage,
    /// `exp(-2πi k / length)` for each `k` below the length.
    roots: Vec<[f64; 2]>,
    /// The same, rounded.
    single_roots: Vec<[f32; 2]>,
    arch: Arch,
}

impl LoadedFft {
    pub fn new(stage: &FftStage) -> Self {
        let length = stage.fft.length;
        let root = |k: usize| match (4 * k % length, 4 * k / length) {
            (0, quarter) => [[1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [0.0, 1.0]][quarter],
            _ => [f64::cos, f64::sin].map(|part| part(-TAU * k as f64 / length as f64)),
        };
        let roots = Vec::from_iter((0..length).map(root));
        let single_roots = roots.iter().map(|root| root.map(|part| part as f32)).collect();
        Self { stage: stage.clone(), roots, single_roots, arch: Arch::new() }
    }

    pub fn task_count(&self) -> usize {
        self.stage.fft.signals.div_ceil(LANES)
    }

    pub fn run(&self, memory: OperandMemory, tasks: Range<usize>) {
        if self.stage.fft.dtype == DType::F64 {
            self.run_as(&self.roots, memory, tasks)
        } else {
            self.run_as(&self.single_roots, memory, tasks)
        }
    }

    fn run_as<T: NdFloat + Pod>(
        &self,
        roots: &[[T; 2]],
        memory: OperandMemory,
        tasks: Range<usize>,
    ) {
        let FftStage { fft, input, output } = &self.stage;
        let input_size = input.len / fft.signals;
        let output_size = output.len / fft.signals;
        let mut scratch = Scratch::take(input_size.max(output_size) * size_of::<Element<T>>());
        let scratch: &mut [Element<T>] = cast_slice_mut(&mut scratch);
        for task in tasks {
            let first = task * LANES;
            let count = LANES.min(fft.signals - first);
            let from = memory.read::<T>(*input, (first * input_size) as i64, count * input_size);
            let from = from.expect("the signals are within the input");
            memory.update(
                *output,
                (first * output_size) as i64,
                count * output_size,
                |to: &mut [T]| {
                    vectorised(
                        self.arch,
                        #[inline(always)]
                        || {
                            self.transform(
                                roots,
                                from.as_chunks().0,
                                to.as_chunks_mut().0,
                                count,
                                scratch,
                            )
                        },
                    );
                },
            );
        }
    }

    /// Transforms `count` signals, each of which is pairs of numbers.
    #[inline(always)]
    fn transform<T: NdFloat>(
        &self,
        roots: &[[T; 2]],
        from: &[[T; 2]],
        to: &mut [[T; 2]],
        count: usize,
        scratch: &mut [Element<T>],
    ) {
        let fft = &self.stage.fft;
        let (mut current, mut spare) = scratch.split_at_mut(scratch.len() / 2);
        let size = from.len() / count;
        // A lane with no signal repeats the last.
        let signals: [&[[T; 2]]; LANES] =
            from_fn(|lane| &from[lane.min(count - 1) * size..][..size]);
        for (at, element) in current[..size].iter_mut().enumerate() {
            for lane in 0..LANES {
                [element[0][lane], element[1][lane]] = signals[lane][at];
            }
        }

        let is_inverse = matches!(fft.kind, FftKind::Inverse | FftKind::RealInverse);
        let pairs: usize = fft.radices.iter().product();
        if fft.kind == FftKind::RealInverse {
            // A real signal has no imaginary part at these two frequencies.
            current[0][1] = [T::zero(); LANES];
            current[pairs][1] = [T::zero(); LANES];
            unmix(current, &mut spare[..pairs], roots, fft.kind);
            std::mem::swap(&mut current, &mut spare);
        }
        if is_inverse {
            current[..pairs].iter_mut().for_each(|element| element.swap(0, 1));
        }
        let mut done = 1;
        for &radix in &fft.radices {
            let pass = Pass { from: &current[..pairs], to: &mut spare[..pairs], roots, done };
            match radix {
                2 => pass.run::<2>(),
                3 => pass.run::<3>(),
                4 => pass.run::<4>(),
                5 => pass.run::<5>(),
                7 => pass.run::<7>(),
                _ => unreachable!("there is no butterfly of {radix}"),
            }
            std::mem::swap(&mut current, &mut spare);
            done *= radix;
        }
        if is_inverse {
            let scale = T::from(pairs).expect("a float holds any count").recip();
            for element in &mut current[..pairs] {
                let [re, im] = Lanes(*element).scaled(scale).0;
                *element = [im, re];
            }
        }
        if fft.kind == FftKind::RealForward {
            current[pairs] = current[0];
            unmix(current, &mut spare[..=pairs], roots, fft.kind);
            current = spare;
        }

        let size = to.len() / count;
        for (lane, signal) in to.chunks_exact_mut(size).enumerate().take(LANES) {
            for (pair, [re, im]) in signal.iter_mut().zip(&*current) {
                *pair = [re[lane], im[lane]];
            }
        }
    }
}

/// From the transform `Z` of a real signal's pairs to its own, or back:
/// `(Zₖ + Z̄ₕ₋ₖ) / 2 - i wᵏ (Zₖ - Z̄ₕ₋ₖ) / 2`, where the inverse has the conjugate of `i wᵏ`.
#[inline(always)]
fn unmix<T: NdFloat>(from: &[Element<T>], to: &mut [Element<T>], roots: &[[T; 2]], kind: FftKind) {
    let half = (T::one() + T::one()).recip();
    for (k, result) in to.iter_mut().enumerate() {
        let own = Lanes(from[k]).scaled(half);
        let mirrored = Lanes(from[roots.len() / 2 - k]).scaled(half).conj();
        let [re, im] = roots[k];
        let factor = [im, if kind == FftKind::RealInverse { re } else { -re }];
        *result = (own + mirrored + (own - mirrored).times(factor)).0;
    }
}

/// One radix of the transform.
struct Pass<'a, T> {
    from: &'a [Element<T>],
    to: &'a mut [Element<T>],
    roots: &'a [[T; 2]],
    /// The product of the radices before it, which is how many shorter transforms are interleaved.
    done: usize,
}

impl<T: NdFloat> Pass<'_, T> {
    #[inline(always)]
    fn run<const RADIX: usize>(self) {
        let Self { from, to, roots, done } = self;
        let rest = from.len() / (RADIX * done);
        let root_step = roots.len() / (RADIX * rest);
        let own_roots: [[T; 2]; RADIX] = from_fn(|k| roots[k * rest * root_step]);
        for position in 0..rest {
            let twiddles: [[T; 2]; RADIX] = from_fn(|k| roots[k * position * root_step]);
            for offset in 0..done {
                let mut x = [Lanes(from[0]); RADIX];
                for (j, x) in x.iter_mut().enumerate() {
                    *x = Lanes(from[(j * rest + position) * done + offset]);
                }
                let y = butterfly(x, own_roots);
                for k in 0..RADIX {
                    let twiddled = if k == 0 || rest == 1 { y[k] } else { y[k].times(twiddles[k]) };
                    to[(position * RADIX + k) * done + offset] = twiddled.0;
                }
            }
        }
    }
}

/// The transform of a few elements.
#[inline(always)]
fn butterfly<T: NdFloat, const RADIX: usize>(
    x: [Lanes<T>; RADIX],
    roots: [[T; 2]; RADIX],
) -> [Lanes<T>; RADIX] {
    let mut y = x;
    match x[..] {
        [a, b] => y.copy_from_slice(&[a + b, a - b]),
        [a, b, c, d] => {
            let turned = (b - d).times_i();
            y.copy_from_slice(&[
                (a + c) + (b + d),
                (a - c) - turned,
                (a + c) - (b + d),
                (a - c) + turned,
            ]);
        }
        // For an odd radix, elements `j` and `-j` share a cosine and a sine, as do results `k` and `-k`.
        _ => {
            for k in 1..RADIX / 2 + 1 {
                y[0] = y[0] + (x[k] + x[RADIX - k]);
                let mut even = x[0];
                let mut odd = Lanes([[T::zero(); LANES]; 2]);
                for j in 1..RADIX / 2 + 1 {
                    let [cosine, sine] = roots[j * k % RADIX];
                    even = even + (x[j] + x[RADIX - j]).scaled(cosine);
                    odd = odd + (x[j] - x[RADIX - j]).scaled(sine);
                }
                y[k] = even + odd.times_i();
                y[RADIX - k] = even - odd.times_i();
            }
        }
    }
    y
}

/// The arithmetic of an [`Element`].
#[derive(Clone, Copy)]
struct Lanes<T>(Element<T>);

impl<T: NdFloat> Lanes<T> {
    #[inline(always)]
    fn zip(mut self, other: Self, f: impl Fn([T; 2], [T; 2]) -> [T; 2]) -> Self {
        let [re, im] = &mut self.0;
        for lane in 0..LANES {
            [re[lane], im[lane]] = f([re[lane], im[lane]], [other.0[0][lane], other.0[1][lane]]);
        }
        self
    }

    #[inline(always)]
    fn scaled(self, factor: T) -> Self {
        self.zip(self, |[re, im], _| [re * factor, im * factor])
    }

    #[inline(always)]
    fn times(self, [cosine, sine]: [T; 2]) -> Self {
        self.zip(self, |[re, im], _| [re * cosine - im * sine, re * sine + im * cosine])
    }

    #[inline(always)]
    fn times_i(self) -> Self {
        self.zip(self, |[re, im], _| [-im, re])
    }

    #[inline(always)]
    fn conj(self) -> Self {
        self.zip(self, |[re, im], _| [re, -im])
    }
}

impl<T: NdFloat> Add for Lanes<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, |x, y| [x[0] + y[0], x[1] + y[1]])
    }
}

impl<T: NdFloat> Sub for Lanes<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, |x, y| [x[0] - y[0], x[1] - y[1]])
    }
}
