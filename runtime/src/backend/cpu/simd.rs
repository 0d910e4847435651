//! Turns a scalar function into a loop over registers that rustc auto-vectorises.
//!
//! Each loop is multiversioned: `pulp` compiles it for each instruction set and picks one at run
//! time. That only works on code that is inlined into it, hence every `#[inline(always)]`.
//!
//! A register is bytes that hold whole *chunks*. A *uniform* one, whose lanes are all equal, holds
//! a single chunk that stands for all.

use pulp::bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

/// The lanes of a chunk, which fill an AVX-512 vector even if they are bytes.
pub(super) const CHUNK_LANES: usize = 64;

/// The lanes that a [`transcendental`] function computes at once. It is one long chain of operations,
/// so a processor needs several vectors to be busy.
pub(super) const TRANSCENDENTAL_LANES: usize = 32;

/// Fills a result from three registers, of which it may ignore the last two. It is also told how
/// many lanes are in use.
pub(super) type VectorOp = Box<dyn Fn(&mut [u8], [&[u8]; 3], usize) + Send + Sync>;

/// Runs `body`, which must be `#[inline(always)]`, with the instructions of `arch`. The bound makes
/// a closure `FnOnce` and nothing else: any other is called through a shim that may not be inlined.
/// This function stays a call, or a boxed closure would hold the baseline's loop twice.
#[inline(never)]
pub(super) fn vectorised(arch: Arch, body: impl FnOnce()) {
    arch.dispatch(body);
}

/// Both values are computed, so this is a blend and not a branch.
#[inline(always)]
pub(super) fn select<T>(condition: bool, on_true: T, on_false: T) -> T {
    if condition { on_true } else { on_false }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing and never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

pub(super) fn ternary<A: Pod, B: Pod, R: Pod>(
    function: impl Fn(A, B, B) -> R + Send + Sync + 'static,
) -> VectorOp {
    on_lanes(Box::new(function))
}

/// The registers of one operation.
struct Registers<'a, A, B, R> {
    result: &'a mut [R],
    a: &'a [A],
    b: &'a [B],
    c: &'a [B],
}

/// A scalar function as a loop. A `dyn Fn` would hold the loop twice, once to be called by value.
trait LaneFunction<A, B, R>: Send + Sync {
    fn apply(&self, arch: Arch, registers: Registers<A, B, R>);
}

impl<F: Fn(A, B, B) -> R + Send + Sync, A: Pod, B: Pod, R: Pod> LaneFunction<A, B, R> for F {
    fn apply(&self, arch: Arch, registers: Registers<A, B, R>) {
        arch.dispatch(Map { function: self, registers });
    }
}

/// The checked casts are as long as a loop, so all the operations on the same types share them.
#[inline(never)]
fn on_lanes<A: Pod, B: Pod, R: Pod>(function: Box<dyn LaneFunction<A, B, R>>) -> VectorOp {
    let arch = Arch::new();
    Box::new(move |result, [a, b, c], _| {
        let result = cast_slice_mut(result);
        let registers = Registers { result, a: cast_slice(a), b: cast_slice(b), c: cast_slice(c) };
        function.apply(arch, registers);
    })
}

struct Map<'a, F, A, B, R> {
    function: &'a F,
    registers: Registers<'a, A, B, R>,
}

impl<F: Fn(A, B, B) -> R, A: Pod, B: Pod, R: Pod> WithSimd for Map<'_, F, A, B, R> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        /// A step is unrolled, and for the baseline a whole chunk would be kilobytes of code.
        const BASELINE_LANES: usize = 8;
        let is_baseline = S::F32_LANES == 1;
        if is_baseline {
            self.in_steps_of::<BASELINE_LANES>()
        } else {
            self.in_steps_of::<CHUNK_LANES>()
        }
    }
}

impl<F: Fn(A, B, B) -> R, A: Pod, B: Pod, R: Pod> Map<'_, F, A, B, R> {
    #[inline(always)]
    fn in_steps_of<const LANES: usize>(self) {
        let Registers { result, a, b, c } = self.registers;
        let steps = (a.as_chunks::<LANES>().0, b.as_chunks::<LANES>().0, c.as_chunks::<LANES>().0);
        let (a @ [first_a, ..], b @ [first_b, ..], c @ [first_c, ..]) = steps else { return };
        for (step, result) in result.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            // Only a uniform register ends early.
            let a = a.get(step).unwrap_or(first_a);
            let b = b.get(step).unwrap_or(first_b);
            let c = c.get(step).unwrap_or(first_c);
            // A local array is known not to alias the arguments.
            let mut local = [R::zeroed(); LANES];
            for lane in 0..LANES {
                local[lane] = (self.function)(a[lane], b[lane], c[lane]);
            }
            *result = local;
        }
    }
}

pub(super) fn binary<A: Pod, R: Pod>(
    function: impl Fn(A, A) -> R + Send + Sync + 'static,
) -> VectorOp {
    ternary(
        #[inline(always)]
        move |a, b, _| function(a, b),
    )
}

pub(super) fn unary<A: Pod, R: Pod>(function: impl Fn(A) -> R + Send + Sync + 'static) -> VectorOp {
    ternary(
        #[inline(always)]
        move |a, _: A, _| function(a),
    )
}

/// A loop for a long `function` of one or two f32s, which computes only the vectors that are in use.
/// Where that gives NaN, `fallback` is asked if there is one.
pub(super) fn transcendental(
    function: impl Fn(f32, f32) -> f32 + Send + Sync + 'static,
    fallback: Option<fn(f32, f32) -> f32>,
) -> VectorOp {
    const LANES: usize = TRANSCENDENTAL_LANES;
    const MAX_SCALAR_LANES: usize = 3;
    let arch = Arch::new();
    Box::new(move |result, [a, b, _], lanes| {
        let result: &mut [f32] = cast_slice_mut(result);
        let [a, b]: [&[[f32; LANES]]; 2] = [a, b].map(cast_slice);
        vectorised(
            arch,
            #[inline(always)]
            || {
                // A vector load would wait for the scalar stores that wrote so few lanes.
                if lanes <= MAX_SCALAR_LANES {
                    for lane in 0..lanes {
                        result[lane] = function(a[0][lane], b[0][lane]);
                    }
                    return;
                }
                let vectors = result.as_chunks_mut::<LANES>().0[..lanes.div_ceil(LANES)].iter_mut();
                for (index, result) in vectors.enumerate() {
                    // Each vector of a uniform register is the same.
                    let a = &a[index.min(a.len() - 1)];
                    let b = &b[index.min(b.len() - 1)];
                    let mut local = [0.0; LANES];
                    for lane in 0..LANES {
                        local[lane] = function(a[lane], b[lane]);
                    }
                    *result = local;
                }
            },
        );
        if let Some(fallback) = fallback {
            apply_fallback(&mut result[..lanes], a.as_flattened(), b.as_flattened(), fallback);
        }
        // A uniform result must fill its chunk.
        if lanes == 1 {
            let first = result[0];
            result.fill(first);
        }
    })
}

/// Replaces each NaN of `results` by what `fallback` makes of its arguments.
#[inline(never)]
fn apply_fallback(results: &mut [f32], a: &[f32], b: &[f32], fallback: fn(f32, f32) -> f32) {
    // Unlike `any`, this vectorises.
    let has_nan = results.iter().fold(false, |found, result| found | result.is_nan());
    if has_nan {
        for (lane, result) in results.iter_mut().enumerate().filter(|(_, it)| it.is_nan()) {
            *result = fallback(a[lane.min(a.len() - 1)], b[lane.min(b.len() - 1)]);
        }
    }
}

/// A polynomial of the first register by Horner's rule, whose sums stay in vector registers. The
/// `coefficients` start with the highest power.
pub(super) fn polynomial(coefficients: Vec<f32>) -> VectorOp {
    let arch = Arch::new();
    Box::new(move |result, [x, ..], _| {
        let (result, x) = (cast_slice_mut(result), cast_slice(x));
        arch.dispatch(Horner { coefficients: &coefficients, x, result });
    })
}

struct Horner<'a> {
    coefficients: &'a [f32],
    x: &'a [[f32; CHUNK_LANES]],
    result: &'a mut [[f32; CHUNK_LANES]],
}

impl WithSimd for Horner<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (result, x) in self.result.iter_mut().zip(self.x) {
            let mut sums = [self.coefficients[0]; CHUNK_LANES];
            for &coefficient in &self.coefficients[1..] {
                let vectors = S::as_mut_simd_f32s(&mut sums).0;
                for (sum, &x) in vectors.iter_mut().zip(S::as_simd_f32s(x).0) {
                    *sum = simd.mul_add_f32s(*sum, x, simd.splat_f32s(coefficient));
                }
            }
            *result = sums;
        }
    }
}

/// A scalar loop, for a function that has no vector instruction. It skips the lanes not in use.
pub(super) fn scalarised<T: Pod, R: Pod>(
    function: impl Fn(T, T) -> R + Send + Sync + 'static,
) -> VectorOp {
    Box::new(move |result, [a, b, _], lanes| {
        let a: &[T] = cast_slice(a);
        let b: &[T] = cast_slice(b);
        let (used, rest) = cast_slice_mut::<u8, R>(result).split_at_mut(lanes);
        for (lane, result) in used.iter_mut().enumerate() {
            *result = function(a[lane.min(a.len() - 1)], b[lane.min(b.len() - 1)]);
        }
        // A uniform result must fill its chunk.
        rest.fill(used[0]);
    })
}

/// For a conversion that a library has already vectorised over slices.
pub(super) fn on_slices<A: Pod, R: Pod>(convert: fn(&[A], &mut [R])) -> VectorOp {
    Box::new(move |result, [a, ..], _| convert(cast_slice(a), cast_slice_mut(result)))
}

/// Evaluates `$body` with `$unsigned` and `$signed` as the integer types of this many bytes.
macro_rules! by_width {
    ($bytes:expr, $unsigned:ident $(, $signed:ident)? => $body:expr) => {
        match $bytes {
            1 => { type $unsigned = u8; $(type $signed = i8;)? $body }
            2 => { type $unsigned = u16; $(type $signed = i16;)? $body }
            4 => { type $unsigned = u32; $(type $signed = i32;)? $body }
            8 => { type $unsigned = u64; $(type $signed = i64;)? $body }
            bytes => unreachable!("no element type has {bytes} bytes"),
        }
    };
}
pub(super) use by_width;
