//! A cache of compiled programs whose memory is bounded. A device has one, and so has each jitted function.
//!
//! It evicts by LFU with dynamic ageing (Arlitt and others, "Evaluating Content Management Techniques for
//! Web Proxy Caches", 2000). So a flood of shapes that each come once does not push out one that is used
//! often, and one that is no longer used goes in the end.

use crate::lock;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

/// The host memory that the entries of one cache may take.
const MAX_BYTES: usize = 32 << 20;
/// This many are kept whatever they take, so that a few huge programs can take turns.
const MIN_ENTRIES: usize = 16;
/// More uses do not count, or an entry that was once hot would outlast as many evictions of those that now are.
const MAX_USES: u64 = 8;

/// What takes memory in a cache.
pub(crate) trait Footprint {
    /// About how many bytes of the host's memory it holds now.
    fn host_bytes(&self) -> usize;
}

pub(crate) struct ProgramCache<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    by_key: HashMap<K, Entry<V>>,
    /// The priority of the latest entry to be evicted.
    age: u64,
    insertions: u64,
}

struct Entry<V> {
    value: V,
    uses: u64,
    /// Its uses, plus the cache's age at the latest of them.
    priority: u64,
    /// Of two with one priority, the older goes first.
    number: u64,
}

impl<K, V> Default for ProgramCache<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Entries { by_key: HashMap::new(), age: 0, insertions: 0 }))
    }
}

impl<K: Hash + Eq, V: Clone + Footprint> ProgramCache<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let entries = &mut *lock(&self.0);
        let entry = entries.by_key.get_mut(key)?;
        entry.uses = MAX_USES.min(entry.uses + 1);
        entry.priority = entries.age + entry.uses;
        Some(entry.value.clone())
    }

    /// Keeps `value`, unless another thread has left one for `key` first. Returns the one that it keeps.
    pub fn insert(&self, key: K, value: V) -> V {
        let mut entries = lock(&self.0);
        let is_new = !entries.by_key.contains_key(&key);
        let evicted = if is_new { entries.make_room() } else { Vec::new() };
        entries.insertions += 1;
        let entry = Entry { value, uses: 1, priority: entries.age + 1, number: entries.insertions };
        let kept = entries.by_key.entry(key).or_insert(entry).value.clone();
        // Unloading a program may wait for its device.
        drop((entries, evicted));
        kept
    }

    /// What `inspect` makes of its keys.
    pub fn with_keys<T>(&self, inspect: impl FnOnce(&mut dyn Iterator<Item = &K>) -> T) -> T {
        inspect(&mut lock(&self.0).by_key.keys())
    }

    pub fn clear(&self) {
        let all = std::mem::take(&mut lock(&self.0).by_key);
        drop(all);
    }
}

impl<K, V: Footprint> Entries<K, V> {
    fn make_room(&mut self) -> Vec<(K, Entry<V>)> {
        let mut bytes: usize = self.by_key.values().map(|entry| entry.value.host_bytes()).sum();
        let mut evicted = Vec::new();
        while bytes > MAX_BYTES && self.by_key.len() >= MIN_ENTRIES {
            let rank = |entry: &Entry<V>| (entry.priority, entry.number);
            let lowest = self.by_key.values().map(rank).min();
            for (key, entry) in self.by_key.extract_if(|_, entry| Some(rank(entry)) == lowest) {
                bytes = bytes.saturating_sub(entry.value.host_bytes());
                self.age = entry.priority;
                evicted.push((key, entry));
            }
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Footprint for usize {
        fn host_bytes(&self) -> usize {
            *self
        }
    }

    #[test]
    fn a_flood_of_new_keys_evicts_only_those_that_are_not_used() {
        let cache = ProgramCache::default();
        let size = MAX_BYTES / 100;
        for key in [-1, -2] {
            cache.insert(key, size);
            (0..5).for_each(|_| assert!(cache.get(&key).is_some()));
        }
        for key in 0..5000 {
            cache.insert(key, size);
            // Twice the cache's size goes by between two uses.
            assert!(key % 200 != 0 || cache.get(&-1).is_some());
        }
        assert_eq!(cache.with_keys(|keys| keys.count()), 101);
        assert!(cache.get(&-2).is_none());
    }

    #[test]
    fn entries_that_were_once_hot_soon_give_way() {
        let cache = ProgramCache::default();
        for key in 1..MIN_ENTRIES {
            cache.insert(key, MAX_BYTES);
            (0..1000).for_each(|_| assert!(cache.get(&key).is_some()));
        }
        let mut misses = 0;
        for key in [100, 101].repeat(500) {
            if cache.get(&key).is_none() {
                misses += 1;
                cache.insert(key, MAX_BYTES);
            }
        }
        assert!(misses <= 2 * MAX_USES, "{misses}");
    }

    #[test]
    fn a_few_huge_entries_are_all_kept() {
        let cache = ProgramCache::default();
        (0..100).for_each(|key| _ = cache.insert(key, 2 * MAX_BYTES));
        assert_eq!(cache.with_keys(|keys| keys.count()), MIN_ENTRIES);
        assert!(cache.get(&99).is_some());
    }
}
