//! Turns a sharded program into the one that each device runs. Shardy does that, which is in jaxlib, so
//! the wheel sets a function here.

use crate::callbacks::{Report, SUCCESS, keep_text};
use crate::error::lack;
use crate::lock;
use minxla::{Code, Diagnostic, Result};
use std::ffi::c_void;
use std::sync::Mutex;

/// Takes a program and its length. It reports the partitioned one as text, or else why there is none:
/// a line of cause, any of evidence, and perhaps a last that starts with `fix: `.
type Partitioner = unsafe extern "C" fn(*const u8, usize, Report, *mut c_void) -> u32;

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
    // SAFETY: as whoever set it has promised. All that is pointed at outlives the call.
    if unsafe { partitioner(program.as_ptr(), program.len(), keep_text, (&raw mut text).cast()) }
        == SUCCESS
    {
        return Ok(text.into());
    }
    let usual_fix = "write that part with `shard_map`, or replicate its operands with `with_sharding_constraint`";
    let (account, fix) = text.rsplit_once("\nfix: ").unwrap_or((&text, usual_fix));
    let (why, evidence) = account.split_once('\n').unwrap_or((account, ""));
    let message = format!("the program cannot be partitioned: {why}");
    Err(Diagnostic::new(Code::ProgramUnsupported, message).with_evidence(evidence).with_fix(fix))
}
