//! The state of the process: the primary contexts, and which of them each thread has current.

use crate::context::Context;
use crate::device::MACHINE;
use crate::status::Status;
use minxla_sim::Memory;
use minxla_standin_common::{Error, Result, fresh_handle, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

static DRIVER: OnceLock<Mutex<Driver>> = OnceLock::new();

pub struct Driver {
    /// One address space for all GPUs, as with unified addressing.
    memory: Arc<Memory>,
    primaries: Vec<Primary>,
    /// The handles of the contexts that each thread has pushed.
    stacks: HashMap<usize, Vec<usize>>,
}

/// A GPU's primary context, which keeps its handle between activations.
struct Primary {
    handle: usize,
    references: u32,
    active: Option<Context>,
}

impl Driver {
    pub fn initialise() -> Result {
        if MACHINE.devices <= 0 {
            return Err(Error::new(Status::NoDevice, "STANDIN_DEVICES is 0"));
        }
        DRIVER.get_or_init(|| {
            let primary = |_| Primary { handle: fresh_handle(), references: 0, active: None };
            Mutex::new(Self {
                memory: Arc::new(Memory::new(u64::MAX)),
                primaries: (0..MACHINE.devices).map(primary).collect(),
                stacks: HashMap::new(),
            })
        });
        Ok(())
    }

    /// Runs `body` under the one lock, which is also held while queued work runs.
    pub fn with<T>(body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let missing = || Status::NotInitialized.violation("cuInit must succeed first");
        body(&mut lock(DRIVER.get().ok_or_else(missing)?))
    }

    pub fn check_device(&self, device: i32) -> Result<usize> {
        let index = usize::try_from(device).ok().filter(|&index| index < self.primaries.len());
        index.ok_or_else(|| Status::InvalidDevice.violation(format!("there is no device {device}")))
    }

    pub fn retain(&mut self, device: i32) -> Result<usize> {
        let index = self.check_device(device)?;
        let primary = &mut self.primaries[index];
        primary.references += 1;
        primary.active.get_or_insert_with(|| Context::new(primary.handle, &self.memory));
        Ok(primary.handle)
    }

    pub fn release(&mut self, device: i32) -> Result {
        let index = self.check_device(device)?;
        let primary = &mut self.primaries[index];
        let unretained = || Status::InvalidContext.violation("the context is not retained");
        primary.references = primary.references.checked_sub(1).ok_or_else(unretained)?;
        primary.active.take_if(|_| primary.references == 0).map_or(Ok(()), Context::destroy)
    }

    /// The stack of the calling thread.
    pub fn stack(&mut self) -> &mut Vec<usize> {
        // It has no destructor, so it still works in the destructors of the caller's thread-locals.
        thread_local!(static THREAD: usize = fresh_handle());
        self.stacks.entry(THREAD.with(|id| *id)).or_default()
    }

    pub fn context(&mut self, handle: usize) -> Result<&mut Context> {
        let primary = self.primaries.iter_mut().find(|primary| primary.handle == handle);
        let unknown = || Status::InvalidContext.violation(format!("{handle:#x} is no context"));
        let released = || Status::ContextIsDestroyed.violation("the context was released");
        primary.ok_or_else(unknown)?.active.as_mut().ok_or_else(released)
    }

    pub fn current_device(&mut self) -> Result<i32> {
        let handle = self.current()?.handle;
        Ok(self.primaries.iter().take_while(|primary| primary.handle != handle).count() as i32)
    }

    /// Lets every GPU work towards its next gate, as cards do whether or not anyone waits for them.
    pub fn approach_gates(&mut self) {
        for context in self.primaries.iter_mut().filter_map(|primary| primary.active.as_mut()) {
            context.queue.approach_gates();
        }
    }

    pub fn current(&mut self) -> Result<&mut Context> {
        let missing = || Status::InvalidContext.violation("this thread has no current context");
        let handle = *self.stack().last().ok_or_else(missing)?;
        self.context(handle)
    }
}
