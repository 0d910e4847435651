//! Questions about a graph that passes, fusion and both back ends ask. Nothing here changes a graph
//! or emits code.
//!
//! | Module | Its question |
//! |---|---|
//! | [`heroes`](mod@heroes) | Which operations need threads to work together? |
//! | [`attention`] | Where is one score in each array of an attention? |
//! | [`contraction`] | Which GEMM is this matrix product or convolution? |
//! | [`dequantised`] | Is this a quantised matrix that is being unpacked? |
//! | [`reduced_matrix`] | Is this matrix only reduced, so that it need not be stored? |
//! | [`reduction`] | How many threads should share each result of a reduction? |
//! | [`selection`] | How many threads should share a row of which a sort returns only a few? |
//! | [`sort_keys`] | Is this comparator an order on integer keys? |
//! | [`transpose`] | Does this fusion read an array across its rows? |

pub(crate) mod attention;
pub(crate) mod contraction;
mod dequantised;
mod fft;
mod heroes;
pub(crate) mod reduced_matrix;
pub(crate) mod reduction;
pub(crate) mod selection;
mod small_batch;
pub(crate) mod sort_keys;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod transpose;
mod uses;

pub(crate) use dequantised::Dequantised;
pub use fft::ShortFft;
pub(crate) use heroes::{heroes, is_control, is_given, is_hero};
pub(crate) use small_batch::SmallBatch;
pub(crate) use uses::UseGraph;
