//! Random bits.

use crate::ops::{Movement, Op, Relation};
use crate::{DType, Term, Type};

/// The [`cipher`] of each row-major position of an array of `shape`.
pub fn threefry<'t>(key: Term<'t>, shape: &[usize]) -> [Term<'t>; 2] {
    let position =
        key.trace().apply(Op::Iota(Type::new(DType::U64, [shape.iter().product()]), 0), &[]);
    cipher(key, [position >> 32.0, position].map(|half| half.convert(DType::U32)))
        .map(|half| half.reshape(shape))
}

/// The Threefry-2x32 cipher of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", in 20
/// rounds, under the `u32[2]` `key`, of the pairs that two `u32` arrays hold.
pub fn cipher<'t>(key: Term<'t>, pairs: [Term<'t>; 2]) -> [Term<'t>; 2] {
    let word = |at| key.narrow(0, at, 1).reshape(&[]).broadcast(&pairs[1].ty().shape, &[]);
    cipher_with_keys([word(0), word(1)], pairs)
}

/// The [`cipher`], with a key for each pair.
pub(crate) fn cipher_with_keys<'t>(
    [k0, k1]: [Term<'t>; 2],
    [high, low]: [Term<'t>; 2],
) -> [Term<'t>; 2] {
    const ROTATIONS: [[f64; 4]; 2] = [[13.0, 15.0, 26.0, 6.0], [17.0, 29.0, 16.0, 24.0]];
    const PARITY: u32 = 0x1bd1_1bda;

    let keys = [k0, k1, k0 ^ k1 ^ f64::from(PARITY)];
    let (mut a, mut b) = (high + keys[0], low + keys[1]);
    for group in 1..=5 {
        for by in ROTATIONS[(group + 1) % 2] {
            a = a + b;
            b = ((b << by) | (b >> (32.0 - by))) ^ a;
        }
        a = a + keys[group % 3];
        b = b + keys[(group + 1) % 3] + group as f64;
    }
    [a, b]
}

/// Philox-4x32 in 10 rounds, from the same paper, of the quadruples that four `u32` arrays hold.
fn philox<'t>(mut key: [Term<'t>; 2], mut words: [Term<'t>; 4]) -> [Term<'t>; 4] {
    const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
    const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

    for _ in 0..10 {
        let product =
            |at: usize| halves(words[2 * at].convert(DType::U64) * f64::from(MULTIPLIERS[at]));
        let [first_low, first_high] = product(0);
        let [second_low, second_high] = product(1);
        words = [
            second_high ^ words[1] ^ key[0],
            second_low,
            first_high ^ words[3] ^ key[1],
            first_low,
        ];
        key = [0, 1].map(|at| key[at] + f64::from(KEY_STEPS[at]));
    }
    words
}

/// The low and the high half of a `u64`.
fn halves(word: Term) -> [Term; 2] {
    [word, word >> 32.0].map(|half| half.convert(DType::U32))
}

/// An algorithm of StableHLO's `rng_bit_generator`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Generator {
    Threefry,
    Philox,
}

/// The next state of a generator, and the bits that XLA draws from it for an array of `ty`. The `state`
/// is two or three `u64`: a key and then a counter.
pub(crate) fn random_bits<'t>(generator: Generator, state: Term<'t>, ty: &Type) -> [Term<'t>; 2] {
    let trace = state.trace();
    let state_len = state.ty().len();
    let word = |at: usize| state.narrow(0, at, 1);
    let is_wide = ty.dtype.bytes() == 8;

    // Each counter gives a few elements, which are stacked along a new axis after `axis`.
    let (shape, axis) = match generator {
        Generator::Threefry if !is_wide && ty.rank() > 0 => {
            let longest = (0..ty.rank()).rev().max_by_key(|&axis| ty.shape[axis]);
            let even = ty.shape.iter().position(|size| size % 2 == 0);
            (ty.shape.clone(), even.or(longest).unwrap_or(0))
        }
        Generator::Threefry | Generator::Philox => (vec![ty.len()], 0),
    };
    let words_per_counter = if generator == Generator::Threefry { 2 } else { 4 };
    let per_counter = words_per_counter >> usize::from(is_wide);
    let mut counters = shape.clone();
    counters[axis] = shape[axis].div_ceil(per_counter);
    let count: usize = counters.iter().product();

    let spread = |word: Term<'t>| word.broadcast(&[count], &[0]);
    let low = spread(word(1)) + trace.apply(Op::Iota(Type::new(DType::U64, [count]), 0), &[]);
    let next_low = word(1) + count as f64;
    let carry = |sum: Term<'t>, addend: Term<'t>| sum.is(Relation::Lt, addend).convert(DType::U64);
    let mut next = word(0).followed_by(next_low, 0);
    let mut words = match generator {
        Generator::Threefry => {
            let [key_low, key_high] = halves(word(0));
            cipher(key_low.followed_by(key_high, 0), halves(low)).to_vec()
        }
        Generator::Philox => {
            // With a state of two words, the key is also the high half of the counter.
            let high = spread(word(2 % state_len)) + carry(low, spread(word(1)));
            let ([a, b], [c, d]) = (halves(low), halves(high));
            philox(halves(spread(word(0))), [a, b, c, d]).to_vec()
        }
    };
    if state_len == 3 {
        next = next.followed_by(word(2) + carry(next_low, word(1)), 0);
    }
    if is_wide {
        let join =
            |pair: &[Term<'t>]| pair[0].convert(DType::U64) | pair[1].convert(DType::U64) << 32.0;
        words = words.chunks(2).map(join).collect();
    }

    let mut layer = counters.clone();
    layer.insert(axis + 1, 1);
    let layers = Vec::from_iter(words.iter().map(|word| word.reshape(&layer)));
    counters[axis] *= per_counter;
    let stacked = trace.apply(Movement::Concatenate(axis + 1), &layers).reshape(&counters);
    let bits = stacked.narrow(axis, 0, shape[axis]).reshape(&ty.shape);
    [next, bits.convert(ty.dtype.as_integer(false)).bitcast(ty.dtype)]
}
