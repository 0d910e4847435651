//! Memory that is shared with other libraries, as DLPack does it.

use crate::boundary::{entries, list};
use crate::shape::{self, Shape};
use crate::sys::*;
use crate::{Buffer, Handle, Layout};
use minxla::Result;
use minxla::tooling::Resident;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

/// Keeps an array's memory from being freed, and from being overwritten by a donation.
type Hold = OnceLock<Resident>;

thread_local! {
    static NEXT_HOLD: Cell<Option<Arc<Hold>>> = const { Cell::new(None) };
}

/// Holds the next buffer whose address this thread asks for, until [`MinxlaRelease`]. PJRT has external
/// references for that, but jaxlib takes them only on platforms that it knows.
#[unsafe(no_mangle)]
pub extern "C" fn MinxlaHoldNext() -> Handle<Hold> {
    let hold = Arc::<Hold>::default();
    NEXT_HOLD.set(Some(hold.clone()));
    Handle::owning(hold)
}

/// # Safety
///
/// `hold` must be from [`MinxlaHoldNext`], and never be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MinxlaRelease(hold: Handle<Hold>) {
    // SAFETY: as the caller has promised.
    unsafe { hold.destroy() }
}

/// Notes that this thread has asked for the address of `array`.
pub fn offer(array: &Resident) {
    if let Some(hold) = NEXT_HOLD.take() {
        hold.get_or_init(|| array.clone());
    }
}

/// Tells the caller when its memory is no longer used.
struct Loan {
    memory: *mut c_void,
    on_end: Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>,
    argument: *mut c_void,
}

// SAFETY: the pointers are only handed back, and the header ties the callback to no thread.
unsafe impl Send for Loan {}
// SAFETY: nothing can be done through a reference to it.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(on_end) = self.on_end {
            // SAFETY: the caller gave the three together, for this one call.
            unsafe { on_end(self.memory, self.argument) }
        }
    }
}

fn view(args: &PJRT_Client_CreateViewOfDeviceBuffer_Args) -> Result<Buffer> {
    let device = &args.client.get()?.destination(&args.memory, &args.device)?;
    // SAFETY: the caller vouches for its dimensions.
    let ty = shape::array_type(args.element_type, unsafe { list(args.dims, args.num_dims) }?)?;
    // SAFETY: the caller vouches for its layout.
    let layout = unsafe { Layout::from_c(&ty, args.layout) }?;
    let layout = layout.unwrap_or_else(|| Layout::row_major(ty.rank()));
    let shape = Arc::new(Shape::new(ty, layout));

    let memory = args.device_buffer_ptr;
    // After a failure the memory is still the caller's to free, so the loan starts only at the end.
    let loan = Arc::<OnceLock<Loan>>::default();
    let address = memory.expose_provenance() as u64;
    // SAFETY: the caller has such an array there, until the loan ends.
    let resident = unsafe {
        Resident::borrow(device.runtime()?, shape.physical_type(), address, Box::new(loan.clone()))
    }?;
    loan.get_or_init(|| Loan {
        memory,
        on_end: args.on_delete_callback,
        argument: args.on_delete_callback_arg,
    });
    Buffer::holding(device, shape, resident)
}

entries! {
    PJRT_Client_CreateViewOfDeviceBuffer(args) { args.buffer = Handle::owning(view(args)?) }
}
