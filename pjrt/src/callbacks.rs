//! Host callbacks. PJRT has no way to give a plugin JAX's, so the wheel lowers them itself, as custom
//! calls that carry a number, and sets one handler for them all.

use crate::lock;
use minxla::{Code, Diagnostic, Result};
use std::ffi::c_void;
use std::sync::Mutex;

/// Takes a text and its length.
pub type Report = unsafe extern "C" fn(*mut c_void, *const u8, usize);

/// The memory of an argument or a result.
#[repr(C)]
pub struct Operand {
    address: *mut u8,
    bytes: usize,
}

/// Calls the function of this number on so many operands, which are its arguments and then its results.
/// If that fails, it may give the last two a message.
type Handler = unsafe extern "C" fn(u64, *const Operand, usize, Report, *mut c_void) -> u32;

/// The number of a function that does nothing.
const NOTHING: u64 = 0;

/// What a handler returns on success. One that Python interrupts returns something unspecified.
pub const SUCCESS: u32 = 0x600d_ca11;

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

/// Sets the handler of all callbacks, or with null, has them fail.
///
/// # Safety
///
/// Any thread must be able to call it, and it must write only within the results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MinxlaSetCallbackHandler(handler: Option<Handler>) {
    *lock(&HANDLER) = handler;
}

/// Enters Python, which then runs the handlers of any signals. It fails if one raises an exception.
pub fn run_signal_handlers() -> Result<()> {
    call(NOTHING, &[], &mut [])
}

/// The [`Report`] whose first argument is a `String` to replace.
pub unsafe extern "C" fn keep_text(sink: *mut c_void, text: *const u8, length: usize) {
    // SAFETY: the caller passes on the string that it was given, with a text of this length.
    unsafe {
        *sink.cast::<String>() =
            String::from_utf8_lossy(std::slice::from_raw_parts(text, length)).into()
    };
}

pub fn call(number: u64, args: &[Vec<u8>], results: &mut [Vec<u8>]) -> Result<()> {
    let failure =
        |why: &str| Diagnostic::new(Code::CallbackFailed, format!("a callback failed: {why}"));
    let handler = (*lock(&HANDLER)).ok_or_else(|| failure("the client takes no callbacks"))?;

    let read = args.iter().map(|it| Operand { address: it.as_ptr().cast_mut(), bytes: it.len() });
    let written =
        results.iter_mut().map(|it| Operand { address: it.as_mut_ptr(), bytes: it.len() });
    let operands = Vec::from_iter(read.chain(written));
    let mut message = String::from("it was interrupted");
    let sink = (&raw mut message).cast();
    // SAFETY: as whoever set the handler has promised. All that is pointed at outlives the call.
    let status = unsafe { handler(number, operands.as_ptr(), operands.len(), keep_text, sink) };
    if status == SUCCESS {
        return Ok(());
    }
    // The first line names the exception, and the others are its traceback.
    let mut lines = message.lines();
    let error = failure(lines.next().unwrap_or_default());
    Err(lines.fold(error, Diagnostic::with_evidence))
}
