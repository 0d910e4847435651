//! Sorts lists through one copy of the standard library's sort.
//!
//! That sort is compiled anew for each type and key, at 5 to 20 KB a time, into every program that
//! embeds minxla. Sorts of an array's elements are worth that, and those of a compiler's lists are not.

use std::cmp::Ordering;

/// Stable sorts that share their code.
pub trait CompactSort<T> {
    /// As [`slice::sort_by`].
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// As [`slice::sort_by_cached_key`].
    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);
}

impl<T> CompactSort<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let order = argsort(self.len(), &|a, b| compare(&self[a], &self[b]));
        permute(order, &mut |a, b| self.swap(a, b));
    }

    fn order_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        let keys = Vec::from_iter(self.iter().map(key));
        let order = argsort(keys.len(), &|a, b| keys[a].cmp(&keys[b]));
        permute(order, &mut |a, b| self.swap(a, b));
    }
}

fn argsort(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order = Vec::from_iter(0..len);
    order.sort_by(|&a, &b| compare(a, b));
    order
}

/// Brings what is at `sources[i]` to `i`, one cycle of the permutation at a time.
fn permute(mut sources: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..sources.len() {
        let mut place = start;
        loop {
            // A place that is its own source is done.
            let source = std::mem::replace(&mut sources[place], place);
            if source == start {
                break;
            }
            swap(place, source);
            place = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_is_ordered_as_by_a_stable_sort() {
        for digits in 0..4usize.pow(6) {
            let list = Vec::from_iter((0..6).map(|place| (digits >> (2 * place) & 3, place)));
            let mut expected = list.clone();
            expected.sort_by_key(|&(digit, _)| digit);

            let mut by_key = list.clone();
            by_key.order_by_key(|&(digit, _)| digit);
            assert_eq!(by_key, expected);
            let mut by_comparison = list;
            by_comparison.order_by(|a, b| a.0.cmp(&b.0));
            assert_eq!(by_comparison, expected);
        }
    }
}
