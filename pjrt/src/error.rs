//! Diagnostics as PJRT's errors. The message is the whole diagnostic.

use crate::boundary::{lend_text, offer, with_record};
use crate::sys::*;
use crate::{Api, Constant};
use minxla::{Code, Diagnostic, Result};
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

#[repr(C)]
struct Error {
    base: PJRT_Error,
    code: PJRT_Error_Code,
    message: String,
}

/// The error for a call that breaks the header's rules.
pub fn misuse(why: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::InvalidOperation, why)
}

/// The error for what the plugin does not do.
pub fn lack(what: &str) -> Diagnostic {
    Diagnostic::new(Code::ProgramUnsupported, format!("minxla lacks {what}"))
}

/// Null, or an error that the caller must destroy.
pub fn export(outcome: Result<()>) -> *mut PJRT_Error {
    let Err(diagnostic) = outcome else { return null_mut() };
    let code = match diagnostic.code() {
        Code::ProgramUnsupported => PJRT_Error_Code_UNIMPLEMENTED,
        Code::ProgramInvalid | Code::InvalidOperation | Code::SettingInvalid => {
            PJRT_Error_Code_INVALID_ARGUMENT
        }
        Code::OutOfMemory => PJRT_Error_Code_RESOURCE_EXHAUSTED,
        Code::Internal | Code::CallbackFailed => PJRT_Error_Code_INTERNAL,
        _ => PJRT_Error_Code_FAILED_PRECONDITION,
    };
    export_text(code, format!("{diagnostic:#}"))
}

pub fn export_text(code: PJRT_Error_Code, message: String) -> *mut PJRT_Error {
    let base = PJRT_Error { vtable: &METHODS.0 };
    Box::into_raw(Box::new(Error { base, code, message })).cast()
}

/// The message of an error that comes back, unless it is null.
///
/// # Safety
///
/// It must be null or have been exported, and never be used again.
pub unsafe fn import(error: *mut PJRT_Error) -> Option<String> {
    // SAFETY: as the caller has promised.
    (!error.is_null()).then(|| unsafe { Box::from_raw(error.cast::<Error>()) }.message)
}

/// A caller may use these or the table's entries. Each takes null, or a live error from [`export`].
static METHODS: Constant<PJRT_Error_FunctionTable> = Constant(PJRT_Error_FunctionTable {
    struct_size: size_of::<PJRT_Error_FunctionTable>(),
    instance_size: size_of::<PJRT_Error>(),
    extension_start: null_mut(),
    destroy: Some(destroy),
    message: Some(message),
    get_code: Some(code),
    for_each_payload: Some(visit_payloads),
});

unsafe extern "C" fn destroy(error: *mut PJRT_Error) {
    // SAFETY: the caller gives it up.
    unsafe { import(error) };
}

unsafe extern "C" fn message(error: *const PJRT_Error, text: *mut *const c_char, size: *mut usize) {
    // SAFETY: the error is null or live, and the others are places for the answer.
    unsafe {
        (*text, *size) = lend_text(error.cast::<Error>().as_ref().map_or("", |it| &it.message))
    }
}

unsafe extern "C" fn code(error: *const PJRT_Error) -> PJRT_Error_Code {
    // SAFETY: it is null or live.
    unsafe { error.cast::<Error>().as_ref() }.map_or(PJRT_Error_Code_OK, |it| it.code)
}

extern "C" fn visit_payloads(_: *const PJRT_Error, _: PJRT_Error_PayloadVisitor, _: *mut c_void) {}

pub fn fill(api: &mut Api) {
    // These two cannot report a failure, and cannot panic.
    unsafe extern "C" fn destroy_entry(args: *mut PJRT_Error_Destroy_Args) {
        // SAFETY: the caller vouches for the record, and gives up the error in it.
        let _ = unsafe {
            with_record(args, |it| {
                destroy(it.error);
                Ok(())
            })
        };
    }
    unsafe extern "C" fn message_entry(args: *mut PJRT_Error_Message_Args) {
        // SAFETY: the caller vouches for the record and the error in it.
        let _ = unsafe {
            with_record(args, |it| {
                message(it.error, &raw mut it.message, &raw mut it.message_size);
                Ok(())
            })
        };
    }
    api.PJRT_Error_Destroy = Some(destroy_entry);
    api.PJRT_Error_Message = Some(message_entry);
    offer(&mut api.PJRT_Error_GetCode, |args| {
        // SAFETY: the caller vouches for the error.
        args.code = unsafe { code(args.error) };
        Ok(())
    });
    offer(&mut api.PJRT_Error_ForEachPayload, |_| Ok(()));
}
