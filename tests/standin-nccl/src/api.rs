//! The exported functions. Handles are `usize`, and enumerations and results are `u32`.

use crate::communicator::{Communicator, Group};
use crate::operation::{Kind, Operation};
use crate::{
    IN_PROGRESS, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, SYSTEM_ERROR, has_flaw, hub,
};
use minxla_standin_common::{Boundary, Error, Result, fresh_handle, lock};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::sync::{Arc, LazyLock, Mutex};

static BOUNDARY: LazyLock<Boundary> =
    LazyLock::new(|| Boundary::new("STANDIN_NCCL_FAIL", INTERNAL_ERROR));
static LIVE: Mutex<BTreeMap<usize, Arc<Communicator>>> = Mutex::new(BTreeMap::new());
/// The accounts of all failures, since a caller may still be reading an old one.
static ACCOUNTS: Mutex<Vec<CString>> = Mutex::new(Vec::new());

thread_local! {
    /// The group that is open, with the handle of its communicator once it has one.
    static GROUP: RefCell<Option<Option<(usize, Group)>>> = const { RefCell::new(None) };
}

#[repr(C)]
struct UniqueId([u8; 128]);

#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
}

fn call(symbol: &str, details: impl Display, body: impl FnOnce() -> Result) -> u32 {
    BOUNDARY.call(symbol, details, |injected| injected.and_then(|()| body()).inspect_err(remember))
}

fn remember(error: &Error) {
    if error.code != IN_PROGRESS {
        lock(&ACCOUNTS).extend(CString::new(&*error.why));
    }
}

fn communicator(handle: usize) -> Result<Arc<Communicator>> {
    let found = lock(&LIVE).get(&handle).cloned();
    found.ok_or_else(|| Error::violation(INVALID_ARGUMENT, "that is no live communicator"))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut i32) -> u32 {
    call("ncclGetVersion", "", || {
        *version = crate::version();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: u32) -> *const c_char {
    let name = match status {
        SYSTEM_ERROR => c"unhandled system error (run with NCCL_DEBUG=INFO for details)",
        INVALID_USAGE => c"invalid usage (run with NCCL_DEBUG=WARN for details)",
        _ => c"another error",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: usize) -> *const c_char {
    lock(&ACCOUNTS).last().map_or(c"".as_ptr(), |it| it.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> u32 {
    call("ncclGetUniqueId", "", || {
        if has_flaw("interface") {
            return Err(Error::new(INTERNAL_ERROR, "Bootstrap : no socket interface found"));
        }
        // The port is at the end, so that an id that is cut short is noticed.
        id.0 = [0xFF; _];
        id.0[126..].copy_from_slice(&hub::start()?.to_le_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    handle: &mut usize,
    size: i32,
    id: UniqueId,
    rank: i32,
    config: &Config,
) -> u32 {
    call("ncclCommInitRankConfig", format_args!("rank={rank} size={size}"), || {
        let rule = match config {
            _ if !(0..size).contains(&rank) => "the rank is out of range",
            Config { size: ..24, .. } | Config { version: ..21400, .. } => {
                "the config is cut short"
            }
            Config { magic: 0xcafe_beef, blocking: 0, .. } => {
                let joined = Communicator::join(
                    u16::from_le_bytes([id.0[126], id.0[127]]),
                    rank as usize,
                    size as usize,
                )?;
                *handle = fresh_handle();
                lock(&LIVE).insert(*handle, joined);
                return Err(Error::new(IN_PROGRESS, ""));
            }
            _ => "the config is not that of a communicator that never blocks",
        };
        Err(Error::violation(INVALID_ARGUMENT, rule))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: usize, status: &mut u32) -> u32 {
    call("ncclCommGetAsyncError", "", || {
        *status =
            communicator(handle)?.poll().inspect_err(remember).map_or_else(|it| it.code, |()| 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: usize) -> u32 {
    call("ncclCommFinalize", "", || communicator(handle)?.finalize())
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: usize) -> u32 {
    call("ncclCommAbort", "", || {
        communicator(handle)?.abort();
        lock(&LIVE).remove(&handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> u32 {
    call("ncclGroupStart", "", || match GROUP.replace(Some(None)) {
        None => Ok(()),
        Some(_) => Err(Error::unmodelled(INVALID_USAGE, "a group within a group")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> u32 {
    let open = GROUP.take();
    call("ncclGroupEnd", "", || match open {
        None => Err(Error::violation(INVALID_USAGE, "no group has been started")),
        Some(None) => Ok(()),
        Some(Some((handle, group))) => communicator(handle)?.accept(group),
    })
}

fn add(symbol: &str, operation: Operation, reduction: u32, handle: usize, stream: usize) -> u32 {
    call(symbol, format_args!("count={} stream={stream:#x}", operation.count), || {
        let communicator = communicator(handle)?;
        communicator.check(stream)?;
        operation.check(communicator.size)?;
        let broken = |rule| Err(Error::violation(INVALID_USAGE, rule));
        GROUP.with_borrow_mut(|open| match (open, operation.kind) {
            _ if reduction != 0 => broken("a reduction other than a sum may lose a NaN"),
            (None, Kind::Send(_) | Kind::Receive(_)) => broken("outside a group, it can deadlock"),
            (None, _) => communicator.accept((vec![operation], stream)),
            (Some(group), _) => match group.get_or_insert((handle, (Vec::new(), stream))) {
                (own, (operations, on)) if (*own, *on) == (handle, stream) => {
                    operations.push(operation);
                    Ok(())
                }
                _ => broken("a group has two communicators or two streams"),
            },
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    reduction: u32,
    handle: usize,
    stream: usize,
) -> u32 {
    add(
        "ncclAllReduce",
        Operation { kind: Kind::AllReduce, from, to, count, element },
        reduction,
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    reduction: u32,
    handle: usize,
    stream: usize,
) -> u32 {
    add(
        "ncclReduceScatter",
        Operation { kind: Kind::ReduceScatter, from, to, count, element },
        reduction,
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    handle: usize,
    stream: usize,
) -> u32 {
    add(
        "ncclAllGather",
        Operation { kind: Kind::AllGather, from, to, count, element },
        0,
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: u64,
    count: usize,
    element: u32,
    peer: i32,
    handle: usize,
    stream: usize,
) -> u32 {
    add(
        "ncclSend",
        Operation { kind: Kind::Send(peer as usize), from, to: 0, count, element },
        0,
        handle,
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: u64,
    count: usize,
    element: u32,
    peer: i32,
    handle: usize,
    stream: usize,
) -> u32 {
    add(
        "ncclRecv",
        Operation { kind: Kind::Receive(peer as usize), from: 0, to, count, element },
        0,
        handle,
        stream,
    )
}
