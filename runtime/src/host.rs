//! The host's memory: how much there is, and allocation that fails rather than aborts.

use crate::{Code, Diagnostic, Result};

/// An empty vector with room for `count` elements.
pub fn host_vector<T>(count: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(count).map_err(|_| {
        let bytes = count.saturating_mul(size_of::<T>());
        Diagnostic::new(Code::OutOfMemory, format!("the host has no room for {bytes} bytes"))
    })?;
    Ok(vector)
}

/// So many `bytes` of zeros.
pub(crate) fn host_zeros(bytes: usize) -> Result<Vec<u8>> {
    let mut zeros = host_vector(bytes)?;
    zeros.resize(bytes, 0);
    Ok(zeros)
}

/// How much memory this process can have. Linux promises more and kills the process later, so the
/// limit must be our own.
pub(crate) fn host_bytes() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let table = read("/proc/meminfo")?;
    let kib: usize = table.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let containers = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = containers.into_iter().filter_map(|path| read(path)?.trim().parse().ok());
    Some(limits.fold(kib.saturating_mul(1024), usize::min))
}
