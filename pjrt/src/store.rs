//! The key-value store that the processes of a job share, which the caller lends to a client.

use crate::boundary::{lend, lend_text, list};
use crate::error::{self, misuse};
use crate::sys::*;
use crate::{Constant, lock};
use minxla::tooling::Store;
use minxla::{Code, Diagnostic, Result};
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, RwLock, Weak};
use std::time::{Duration, Instant};

/// How long closing waits for a call. One to a coordinator that has died may never return.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Every store so far. Their number tells a client's keys from those of the clients before it.
static STORES: Mutex<Vec<Weak<LentStore>>> = Mutex::new(Vec::new());

pub struct LentStore {
    prefix: String,
    callbacks: Constant<Callbacks>,
    is_closed: AtomicBool,
    /// Each call holds this for reading.
    in_use: RwLock<()>,
}

struct Callbacks {
    put: unsafe extern "C" fn(*mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error,
    put_argument: *mut c_void,
    get: unsafe extern "C" fn(*mut PJRT_KeyValueTryGetCallback_Args) -> *mut PJRT_Error,
    get_argument: *mut c_void,
}

impl LentStore {
    pub fn new(args: &PJRT_Client_Create_Args) -> Result<Arc<Self>> {
        let (Some(put), Some(get)) = (args.kv_put_callback, args.kv_try_get_callback) else {
            return Err(misuse("a client of several processes needs a key-value store"));
        };
        static HOOK: Once = Once::new();
        // SAFETY: the hook takes no argument, and cannot unwind.
        HOOK.call_once(|| _ = unsafe { libc::atexit(close_all) });
        let callbacks = Callbacks {
            put,
            put_argument: args.kv_put_user_arg,
            get,
            get_argument: args.kv_try_get_user_arg,
        };
        let mut stores = lock(&STORES);
        let store = Arc::new(Self {
            prefix: format!("minxla/{}/", stores.len()),
            callbacks: Constant(callbacks),
            is_closed: false.into(),
            in_use: RwLock::default(),
        });
        stores.push(Arc::downgrade(&store));
        Ok(store)
    }

    /// Ends the loan. Programs may outlive their client, and so may the thread that watches them.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let start = Instant::now();
        while self.in_use.try_write().is_err() && start.elapsed() < CLOSING_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Makes a `call` with the whole key, and the function by which that makes its error.
    fn call(
        &self,
        key: &str,
        call: impl FnOnce(&str, *mut PJRT_CallbackError) -> *mut PJRT_Error,
    ) -> Result<()> {
        let _in_use = self.in_use.read();
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(misuse("the client has been destroyed"));
        }
        let mut make_error: PJRT_CallbackError = Some(make_error);
        let error = call(&format!("{}{key}", self.prefix), &raw mut make_error);
        // SAFETY: it is null or from `make_error`, and is ours now.
        let Some(why) = (unsafe { error::import(error) }) else { return Ok(()) };
        Err(Diagnostic::new(Code::RankLost, "the job's coordinator does not answer")
            .with_evidence(why)
            .with_fix("read the log of process 0"))
    }
}

/// The caller's own code is torn down after this.
extern "C" fn close_all() {
    lock(&STORES).iter().filter_map(Weak::upgrade).for_each(|store| store.close());
}

unsafe extern "C" fn make_error(
    code: PJRT_Error_Code,
    message: *const c_char,
    size: usize,
) -> *mut PJRT_Error {
    // SAFETY: the caller vouches for its text.
    let message = unsafe { list(message.cast::<u8>(), size) }.unwrap_or_default();
    error::export_text(code, String::from_utf8_lossy(message).into())
}

impl Store for LentStore {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.call(key, |key, callback_error| {
            let ((key, key_size), (value, value_size)) = (lend_text(key), lend(value));
            let mut args = PJRT_KeyValuePutCallback_Args {
                struct_size: size_of::<PJRT_KeyValuePutCallback_Args>(),
                extension_start: null_mut(),
                key,
                key_size,
                value: value.cast(),
                value_size,
                callback_error,
                user_arg: self.callbacks.0.put_argument,
            };
            // SAFETY: the loan has not ended, and all that is pointed at outlives the call.
            unsafe { (self.callbacks.0.put)(&mut args) }
        })
    }

    fn get(&self, key: &str) -> Option<Vec<u8>> {
        // SAFETY: it holds only numbers, pointers and an optional function.
        let mut args: PJRT_KeyValueTryGetCallback_Args = unsafe { std::mem::zeroed() };
        args.struct_size = size_of_val(&args);
        args.user_arg = self.callbacks.0.get_argument;
        let get = |key: &str, callback_error| {
            (args.key, args.key_size) = lend_text(key);
            args.callback_error = callback_error;
            // SAFETY: as for `put`.
            unsafe { (self.callbacks.0.get)(&mut args) }
        };
        self.call(key, get).ok()?;
        // SAFETY: the caller has given a value of that size, and what frees it.
        unsafe {
            let value = list(args.value.cast::<u8>(), args.value_size).ok().map(Vec::from);
            args.value_deleter_callback.inspect(|free| free(args.value));
            value
        }
    }
}
