//! Turns a sharded program into the one that each device runs. Shardy does that, which is in jaxlib, so
//! the wheel sets a function here.

use crate::callbacks::{Report, SUCCESS, keep_text};
use crate::error::lack;
use crate::lock;
use minxla::{Code, Diagnostic, Result};
use std::ffi::c_void;
use std::sync::Mutex;

/// Takes a program and its length. To its first sink it reports the partitioned program as text, or else why
/// there is none, and to its second a fix, which may be empty.
type Partitioner = unsafe extern "C" fn(*const u8, usize, Report, *mut c_void, *mut c_void) -> u32;

const USUAL_FIX: &str =
    "write that part with `shard_map`, or replicate its operands with `with_sharding_constraint`";

static PARTITIONER: Mutex<Option<Partitioner>> = Mutex::new(None);

/// Sets the partitioner, or with null, takes it away.
///
/// # Safety
///
/// Any thread must be able to call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MinxlaSetPartitioner(partitioner: Option<Partitioner>) {
    *lock(&PARTITIONER) = partitioner;
}

pub fn partition(program: &[u8]) -> Result<Vec<u8>> {
    let partitioner =
        (*lock(&PARTITIONER)).ok_or_else(|| lack("a partitioner, except under JAX"))?;
    let mut text = String::from("it was interrupted");
    let mut fix = String::new();
    let [text_sink, fix_sink] = [&raw mut text, &raw mut fix].map(<*mut _>::cast);
    // SAFETY: as whoever set it has promised. All that is pointed at outlives the call.
    let status =
        unsafe { partitioner(program.as_ptr(), program.len(), keep_text, text_sink, fix_sink) };
    if status == SUCCESS {
        return Ok(text.into());
    }
    let (why, evidence) = text.split_once('\n').unwrap_or((&text, ""));
    let message = format!("the program cannot be partitioned: {why}");
    let fix = if fix.is_empty() { USUAL_FIX } else { &fix };
    Err(Diagnostic::new(Code::ProgramUnsupported, message).with_evidence(evidence).with_fix(fix))
}
