//! Host callbacks. PJRT has no way to give a plugin JAX's, so the wheel lowers them itself, as custom
//! calls that carry a number, and sets one handler for them all.

use crate::lock;
use minxla::{Code, Diagnostic, Result};
use std::ffi::c_void;
use std::sync::Mutex;

/// Takes the message of a failure, and its length.
type Report = unsafe extern "C" fn(*mut c_void, *const u8, usize);

/// Calls the function of this number with the addresses of its arguments and of its results. It returns
/// whether that succeeded. If not, it may have given the last two a message.
type Handler =
    unsafe extern "C" fn(u64, *const *const u8, *const *mut u8, Report, *mut c_void) -> u32;

/// What a handler returns on success. One that Python interrupts returns something unspecified.
const SUCCESS: u32 = 0x600d_ca11;

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

/// Sets the handler of all callbacks, or with null, has them fail.
///
/// # Safety
///
/// Any thread must be able to call it, and it must know the sizes of each function's operands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MinxlaSetCallbackHandler(handler: Option<Handler>) {
    *lock(&HANDLER) = handler;
}

pub fn call(number: u64, args: &[Vec<u8>], results: &mut [Vec<u8>]) -> Result<()> {
    unsafe extern "C" fn report(message: *mut c_void, text: *const u8, length: usize) {
        // SAFETY: the handler passes on the string below, with a text of this length.
        unsafe {
            *message.cast::<String>() =
                String::from_utf8_lossy(std::slice::from_raw_parts(text, length)).into()
        };
    }
    let failure =
        |why: &str| Diagnostic::new(Code::CallbackFailed, format!("a callback failed: {why}"));
    let handler = (*lock(&HANDLER)).ok_or_else(|| failure("the client takes no callbacks"))?;

    let args = Vec::from_iter(args.iter().map(|bytes| bytes.as_ptr()));
    let results = Vec::from_iter(results.iter_mut().map(|bytes| bytes.as_mut_ptr()));
    let mut message = String::from("it was interrupted");
    // SAFETY: as whoever set the handler has promised. All that is pointed at outlives the call.
    if unsafe {
        handler(number, args.as_ptr(), results.as_ptr(), report, (&raw mut message).cast())
    } == SUCCESS
    {
        return Ok(());
    }
    // The first line names the exception, and the others are its traceback.
    let mut lines = message.lines();
    let error = failure(lines.next().unwrap_or_default());
    Err(lines.fold(error, Diagnostic::with_evidence))
}
