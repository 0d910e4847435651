//! The memory that a cluster sees, by state space.

use crate::clock::Clocks;
use crate::fault::{Actor, Outcome};
use crate::global::View;
use crate::mbarrier::Mbarriers;
use crate::shared::Shared;
use crate::tma::BulkStores;
use crate::{Counts, Memory};
use minxla_ptx::{Space, TensorMap};
use minxla_toolchain::Code;

/// Where shared memory, local memory and parameters appear among generic addresses.
const WINDOWS: [(Space, u64); 3] =
    [(Space::Shared, 0x51 << 32), (Space::Local, 0x10 << 32), (Space::Param, 0x9a << 32)];

/// What `cvta` adds to an address of `space` to make it generic.
pub(crate) fn window(space: Space) -> u64 {
    WINDOWS.iter().find(|(windowed, _)| *windowed == space).map_or(0, |&(_, base)| base)
}

/// An access of `bytes` bytes. With no space, its address is generic.
#[derive(Clone, Copy)]
pub(crate) struct MemoryAccess {
    pub space: Option<Space>,
    pub address: u64,
    pub bytes: u32,
}

impl MemoryAccess {
    /// The space and the address within it, once the alignment is checked.
    #[inline(always)]
    pub fn resolve(self, by: Actor) -> Outcome<(Space, u64)> {
        let Self { address, bytes, .. } = self;
        if address & u64::from(bytes - 1) != 0 {
            let what = format_args!(
                "accessed {bytes} bytes at {address:#x}, which is no multiple of that"
            );
            return by.fault(Code::KernelMisaligned, what);
        }
        Ok(self.locate())
    }

    /// The space and the address within it.
    #[inline(always)]
    pub fn locate(self) -> (Space, u64) {
        let Self { space, address, .. } = self;
        match space {
            Some(space) => (space, address),
            None => match WINDOWS.iter().find(|(_, base)| base >> 32 == address >> 32) {
                Some(&(space, base)) => (space, address - base),
                None => (Space::Global, address),
            },
        }
    }
}

pub(crate) struct Spaces<'a> {
    pub memory: &'a Memory,
    pub global: View<'a>,
    pub bulk_stores: BulkStores,
    pub shared: Shared,
    pub mbarriers: Mbarriers,
    pub parameters: &'a [u8],
    /// The parameters that are tensor maps, each with its offset.
    pub tensor_maps: &'a [(u64, &'a TensorMap)],
    /// Each thread's `local_bytes` in turn. An unwritten byte is `None`.
    pub local: Vec<Option<u8>>,
    pub local_bytes: usize,
    /// What the cluster has done, if that is wanted.
    pub counts: Option<Counts>,
}

/// The bytes `address..address + bytes` of a space that has `size`.
fn range(
    by: Actor,
    space: Space,
    address: u64,
    bytes: u32,
    size: usize,
) -> Outcome<std::ops::Range<usize>> {
    if address.saturating_add(bytes.into()) > size as u64 {
        let what =
            format_args!("accessed {bytes} bytes at offset {address} of {size} {space} bytes");
        return by.fault(Code::KernelOutOfBounds, what);
    }
    Ok(address as usize..address as usize + bytes as usize)
}

impl<'a> Spaces<'a> {
    /// Prepares for another cluster, which is counted if `counts`.
    pub fn reset(&mut self, cluster: u64, counts: bool) {
        self.global.visitor.start(cluster);
        self.bulk_stores = BulkStores::default();
        self.shared.reset();
        self.mbarriers.reset();
        self.local.fill(None);
        self.counts = counts.then(Counts::default);
    }

    pub fn clocks(&mut self) -> &mut Clocks {
        &mut self.shared.races.clocks
    }

    /// The tensor map at a generic address.
    pub fn tensor_map(&self, by: Actor, address: u64) -> Outcome<&'a TensorMap> {
        let offset = address.wrapping_sub(window(Space::Param));
        match self.tensor_maps.iter().find(|(at, _)| *at == offset) {
            Some((_, map)) => Ok(map),
            None => {
                let what = format_args!(
                    "has a tensor map at {address:#x}, and only the generic address of a \
                     `tensor_map` argument is implemented"
                );
                by.fault(Code::PtxUnsupported, what)
            }
        }
    }

    #[inline(always)]
    pub fn read_global(&mut self, by: Actor, address: u64, bytes: u32) -> Outcome<u128> {
        self.check_bulk_stores(by, address)?;
        self.global.read(by, address, bytes)
    }

    #[inline(always)]
    fn check_bulk_stores(&self, by: Actor, address: u64) -> Outcome {
        if self.bulk_stores.may_cover(address) {
            return self.bulk_stores.check(by, &self.shared.races.clocks, address);
        }
        Ok(())
    }

    /// Counts an access like `place` by the lanes of `mask`.
    #[inline(always)]
    pub fn count(&mut self, place: MemoryAccess, addresses: &[u64; 32], mask: u32) {
        if let Some(counts) = &mut self.counts {
            counts.access(place, addresses, mask);
        }
    }

    /// The value at `place`, in the low bytes. The others may hold anything.
    #[inline(always)]
    pub fn read(&mut self, by: Actor, place: MemoryAccess) -> Outcome<u128> {
        match place.resolve(by)? {
            (Space::Shared, address) => self.shared.read(by, address, place.bytes),
            (Space::Global | Space::Const, address) => self.read_global(by, address, place.bytes),
            (Space::Param, address) => {
                let range = range(by, Space::Param, address, place.bytes, self.parameters.len())?;
                Ok(self.parameters[range]
                    .iter()
                    .rfold(0, |value, &byte| value << 8 | u128::from(byte)))
            }
            (Space::Local, address) => {
                let bytes = self.local(by, address, place.bytes)?.iter().rev();
                match bytes.copied().try_fold(0, |value, byte| Some(value << 8 | u128::from(byte?)))
                {
                    Some(value) => Ok(value),
                    None => {
                        let what = format_args!("read unwritten local memory, at offset {address}");
                        by.fault(Code::KernelUninitialized, what)
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub fn write(&mut self, by: Actor, place: MemoryAccess, value: u128) -> Outcome {
        match place.resolve(by)? {
            (Space::Shared, address) => self.shared.write(by, address, place.bytes, value),
            (Space::Global, address) => {
                self.check_bulk_stores(by, address)?;
                self.global.write(by, address, place.bytes, value)
            }
            (Space::Local, address) => {
                let bytes = self.local(by, address, place.bytes)?.iter_mut();
                bytes.zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = Some(new));
                Ok(())
            }
            (space, _) => {
                by.fault(Code::KernelOutOfBounds, format_args!("wrote to {space} memory"))
            }
        }
    }

    /// Replaces the value at `place` in one step, and returns the old one.
    pub fn atomic(
        &mut self,
        by: Actor,
        place: MemoryAccess,
        change: impl FnOnce(u128) -> u128,
    ) -> Outcome<u128> {
        if let (Space::Shared, address) = place.resolve(by)? {
            return self.shared.atomic(by, address, place.bytes, change);
        }
        let _exclusive = self.memory.lock_atomics();
        self.strongly(|spaces| {
            let old = spaces.read(by, place)?;
            spaces.write(by, place, change(old)).map(|()| old)
        })
    }

    /// Makes accesses that are *strong*, as atomic and volatile ones are. Those do not race with each other.
    pub fn strongly<T>(&mut self, access: impl FnOnce(&mut Self) -> T) -> T {
        self.global.visitor.is_strong = true;
        let outcome = access(self);
        self.global.visitor.is_strong = false;
        outcome
    }

    fn local(&mut self, by: Actor, address: u64, bytes: u32) -> Outcome<&mut [Option<u8>]> {
        let range = range(by, Space::Local, address, bytes, self.local_bytes)?;
        Ok(&mut self.local[by.thread as usize * self.local_bytes..][range])
    }
}
