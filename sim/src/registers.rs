//! The registers of a warp, and instructions that work on all its lanes at once.
//!
//! A register is a row of 32 words, and a 64-bit one is two rows. Constants and special registers
//! have rows too, so every operand is read the same way. Bits above an operand's type may hold
//! anything: reading extends the value by its type.

use minxla_ptx::Type;
use std::array::from_fn;

/// One word for each lane.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct Row(pub [u32; 32]);

/// What a register holds before it is written: NaN as an f32, an f16 or a bf16.
pub(crate) const POISON: u32 = 0xffde_ffad;

/// The lanes whose bits are set in `mask`.
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Parts the lanes of `mask` by their `keys`. Gives each key with the mask of the lanes that have it.
pub(crate) fn groups<K: Copy + PartialEq>(
    mut mask: u32,
    keys: [K; 32],
) -> impl Iterator<Item = (K, u32)> {
    std::iter::from_fn(move || {
        let key = keys[lanes(mask).next()?];
        let group =
            (0..32).fold(0, |group, lane| group | u32::from(keys[lane] == key) << lane) & mask;
        mask &= !group;
        Some((key, group))
    })
}

/// The low bits of `bits`, with the sign extended if `ty` has one.
#[inline(always)]
pub(crate) fn extend(ty: Type, bits: u64) -> u64 {
    Extension::new(ty).apply(bits)
}

/// [`extend`] for one type, in a form that vectorises.
#[derive(Clone, Copy)]
pub(crate) struct Extension {
    mask: u64,
    sign: u64,
}

impl Extension {
    #[inline(always)]
    pub fn new(ty: Type) -> Self {
        Self {
            mask: u64::MAX >> (64 - ty.bits()),
            sign: u64::from(ty.is_signed()) << (ty.bits() - 1),
        }
    }

    #[inline(always)]
    pub fn apply(self, bits: u64) -> u64 {
        (bits & self.mask ^ self.sign).wrapping_sub(self.sign)
    }
}

/// Where an operand is, and how to read it.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub row: usize,
    /// Whether the next row holds its high words.
    pub wide: bool,
    /// 1 for a negated predicate, and otherwise 0.
    pub flip: u32,
    pub extension: Extension,
}

#[derive(Default)]
pub(crate) struct Registers(pub Vec<Row>);

impl Registers {
    #[inline(always)]
    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        let high = if slot.wide { self.0[slot.row + 1].0[lane] } else { 0 };
        slot.extension
            .apply(u64::from(high) << 32 | u64::from(self.0[slot.row].0[lane] ^ slot.flip))
    }

    #[inline(always)]
    pub fn set(&mut self, slot: Slot, lane: usize, bits: u64) {
        let bits = slot.extension.apply(bits);
        self.0[slot.row].0[lane] = bits as u32;
        if slot.wide {
            self.0[slot.row + 1].0[lane] = (bits >> 32) as u32;
        }
    }

    /// The operand of every lane.
    pub fn read(&self, slot: Slot) -> [u64; 32] {
        with_vectors(
            #[inline(always)]
            || self.read_inlined(slot),
        )
    }

    /// Sets the operand in the lanes of `mask`.
    pub fn write(&mut self, slot: Slot, mask: u32, values: &[u64; 32]) {
        with_vectors(
            #[inline(always)]
            || self.write_inlined(slot, mask, values),
        );
    }

    #[inline(always)]
    fn read_inlined(&self, slot: Slot) -> [u64; 32] {
        let low = &self.0[slot.row].0;
        let high = if slot.wide { &self.0[slot.row + 1].0 } else { &[0; 32] };
        let mut values = [0; 32];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = slot
                .extension
                .apply(u64::from(high[lane]) << 32 | u64::from(low[lane] ^ slot.flip));
        }
        values
    }

    #[inline(always)]
    fn write_inlined(&mut self, slot: Slot, mask: u32, values: &[u64; 32]) {
        self.write_row(slot.row, mask, |lane| slot.extension.apply(values[lane]) as u32);
        if slot.wide {
            self.write_row(slot.row + 1, mask, |lane| {
                (slot.extension.apply(values[lane]) >> 32) as u32
            });
        }
    }

    #[inline(always)]
    pub fn write_row(&mut self, row: usize, mask: u32, word: impl Fn(usize) -> u32) {
        for (lane, old) in self.0[row].0.iter_mut().enumerate() {
            *old = if mask == u32::MAX || mask >> lane & 1 == 1 { word(lane) } else { *old };
        }
    }

    /// The lanes in which a predicate holds.
    #[inline]
    pub fn mask(&self, predicate: Slot) -> u32 {
        let words = self.0[predicate.row].0.iter().enumerate();
        words.fold(0, |mask, (lane, word)| mask | ((word ^ predicate.flip) & 1) << lane)
    }
}

/// An instruction that touches only registers, given the mask of the lanes that execute it.
pub(crate) type Compute = Box<dyn Fn(&mut Registers, u32) + Send + Sync>;

/// An instruction that runs [`with_vectors`].
pub(crate) fn vectorised(body: impl Fn(&mut Registers, u32) + Send + Sync + 'static) -> Compute {
    Box::new(move |registers, mask| {
        with_vectors(
            #[inline(always)]
            || body(registers, mask),
        );
    })
}

/// Compiles `body` a second time with AVX2 and FMA, and uses that where the processor has them.
/// This takes effect only in what is inlined into `body`.
#[inline(never)]
pub(crate) fn with_vectors<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn run<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `run` requires only the two features that were just detected.
        return unsafe { run(body) };
    }
    body()
}

/// Applies `f` to each lane's operands, extended to 64 bits. It runs on idle lanes too, so it must
/// take any input.
pub(crate) fn lanewise<const N: usize>(
    to: Slot,
    from: [Slot; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Compute {
    let on_lanes = move |args: &[[u64; 32]; N], results: &mut [u64; 32]| {
        with_vectors(
            #[inline(always)]
            || {
                for (lane, result) in results.iter_mut().enumerate() {
                    *result = f(from_fn(|i| args[i][lane]));
                }
            },
        );
    };
    on_operands(to, from, Box::new(on_lanes))
}

type OnLanes<const N: usize> = Box<dyn Fn(&[[u64; 32]; N], &mut [u64; 32]) + Send + Sync>;

/// Reading and writing is most of an instruction's code, so all those of `N` operands share it.
fn on_operands<const N: usize>(to: Slot, from: [Slot; N], on_lanes: OnLanes<N>) -> Compute {
    vectorised(
        #[inline(always)]
        move |registers, mask| {
            let mut args = [[0; 32]; N];
            for (arg, &slot) in args.iter_mut().zip(&from) {
                *arg = registers.read_inlined(slot);
            }
            let mut results = [0; 32];
            on_lanes(&args, &mut results);
            registers.write_inlined(to, mask, &results);
        },
    )
}

/// [`lanewise`] on f32, at the speed that matrix products need. NaN comes out as a GPU's does.
pub(crate) fn lanewise_f32<const N: usize>(
    to: Slot,
    from: [Slot; N],
    f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Compute {
    let (to, from) = (to.row, from.map(|slot| slot.row));
    vectorised(
        #[inline(always)]
        move |registers, mask| {
            let args: [&Row; N] = from_fn(|i| &registers.0[from[i]]);
            let mut results = Row([0; 32]);
            for (lane, result) in results.0.iter_mut().enumerate() {
                let value = f(from_fn(|i| f32::from_bits(args[i].0[lane])));
                *result = if value.is_nan() { u32::MAX >> 1 } else { value.to_bits() };
            }
            registers.write_row(to, mask, |lane| results.0[lane]);
        },
    )
}
