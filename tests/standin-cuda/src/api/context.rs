//! Primary contexts, and each thread's stack of current ones.

use super::{give, in_driver, waiting};
use crate::status::Status;
use minxla_standin_common::Out;

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: i32) -> u32 {
    in_driver("cuDevicePrimaryCtxRetain", device, |driver| give(context, || driver.retain(device)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> u32 {
    in_driver("cuDevicePrimaryCtxRelease_v2", device, |driver| driver.release(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> u32 {
    in_driver("cuCtxPushCurrent_v2", format_args!("{context:#x}"), |driver| {
        driver.context(context)?;
        driver.stack().push(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<usize>) -> u32 {
    in_driver("cuCtxPopCurrent_v2", "", |driver| {
        let empty = || Status::InvalidContext.violation("this thread has no context to pop");
        let popped = driver.stack().pop().ok_or_else(empty)?;
        if let Some(context) = context {
            context.write(popped);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> u32 {
    in_driver("cuCtxSetCurrent", format_args!("{context:#x}"), |driver| {
        let top = if context == 0 { None } else { Some(driver.context(context)?.handle) };
        driver.stack().pop();
        driver.stack().extend(top);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<usize>) -> u32 {
    in_driver("cuCtxGetCurrent", "", |driver| {
        give(context, || Ok(driver.stack().last().copied().unwrap_or(0)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> u32 {
    in_driver("cuCtxGetDevice", "", |driver| give(device, || driver.current_device()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> u32 {
    waiting("cuCtxSynchronize", "", |context| context.queue.wait_for_all())
}
