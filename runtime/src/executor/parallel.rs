//! Assembles and loads kernels on all cores, since each may need a run of ptxas.

use crate::Result;
use crate::backend::{Backend, Function};
use minxla_compiler::plan::Kernel;
use minxla_toolchain::{CompactSort, Parallelism, Workers};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

/// Not the host's pool, whose workers would steal the host's next request while they wait here.
static ASSEMBLERS: LazyLock<Workers> = LazyLock::new(|| Workers::for_each_core("minxla-load"));

/// The loaded form of each of `kernels`, in order.
pub(crate) fn load_kernels(
    backend: &dyn Backend,
    kernels: &[&Kernel],
) -> Result<Vec<Arc<dyn Function>>> {
    let load = |&kernel: &&Kernel| backend.load(kernel.into()).map(Arc::from);
    parallel_map(kernels, |kernel| kernel.ptx.len(), load).into_iter().collect()
}

/// Applies `work` to each of `items` on all cores, and returns the results in the items' order.
///
/// The items with the highest `cost` start first, so that all cores finish at about the same time.
/// That is longest-processing-time-first scheduling.
pub fn parallel_map<I: Sync, T: Send>(
    items: &[I],
    cost: impl Fn(&I) -> usize,
    work: impl Fn(&I) -> T + Sync,
) -> Vec<T> {
    if items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    let mut queue = Vec::from_iter(items.iter().enumerate());
    queue.order_by_key(|(_, item)| Reverse(cost(item)));

    let run = |&(index, item): &(usize, &I)| (index, work(item));
    let mut results: Vec<_> = ASSEMBLERS.run(|parallelism| match parallelism {
        Parallelism::Serial => queue.iter().map(run).collect(),
        // A bridge hands out one item at a time, in order, where `par_iter` would split the queue.
        Parallelism::Pool(_) => queue.iter().par_bridge().map(run).collect(),
    });
    results.order_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    #[test]
    fn results_come_in_the_order_of_the_items() {
        let items = Vec::from_iter(0..100);
        let squares = parallel_map(&items, |item| item * 37 % 11, |item| item * item);
        assert_eq!(squares, Vec::from_iter(items.iter().map(|item| item * item)));
    }

    /// The autotuner loads kernels while it holds a lock, which a stolen request would wait for.
    #[test]
    fn a_waiting_worker_of_the_host_takes_no_other_request() {
        let host = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let lock = Mutex::new(());
        let request = |number: usize| {
            let _held = lock.try_lock().expect("the only thread has stolen another request");
            assert_eq!(parallel_map(&[1, 2], |_| 0, |item| item * number), [number, 2 * number]);
        };
        host.install(|| (0..16).into_par_iter().for_each(request));
    }
}
