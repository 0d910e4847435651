//! The example programs, run as a user would.

mod classify;
mod convolution;
mod generate;
mod hub;
mod models;
mod small;
mod train;

/// The numbers in `text` that have a decimal point.
fn numbers(text: &str) -> Vec<f64> {
    let words = text.split(|c: char| !c.is_ascii_digit() && !"-.".contains(c));
    words.filter(|word| word.contains('.')).filter_map(|word| word.parse().ok()).collect()
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64], within: f64) {
    let is_near =
        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() <= within);
    assert!(is_near, "{got:?} is not {want:?}");
}
