//! The private exports, for stand-ins of the libraries that sit on the driver.

use super::{give, in_context, in_driver};
use crate::capture::submit;
use crate::context::Context;
use crate::graph::NodeWork;
use crate::queue::Needs;
use minxla_sim::Memory;
use minxla_standin_common::{CurrentContext, Enqueue, HoldBack, Out, Result, Span, Task, lock};
use minxla_toolchain::{Code, Diagnostic};
use std::sync::{Arc, Mutex};

const _: (CurrentContext, Enqueue, HoldBack) =
    (standinCurrentContext, standinEnqueue, standinHoldBack);

#[unsafe(no_mangle)]
extern "C" fn standinCurrentContext(handle: Out<usize>, stream: usize) -> u32 {
    in_driver("standinCurrentContext", "", |driver| {
        let context = driver.current()?;
        context.any_stream(stream)?;
        give(handle, || Ok(context.handle))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standinEnqueue(
    stream: usize,
    spans: *const Span,
    count: usize,
    task: Task,
) -> u32 {
    in_context("standinEnqueue", format_args!("stream={stream:#x}"), |context| {
        // SAFETY: there are `count` spans, readable during the call.
        let spans = unsafe { std::slice::from_raw_parts(spans, count) }.to_vec();
        let call = LibraryCall { task: Arc::new(task.into()), spans };
        submit(context, stream, NodeWork::Library(call))
    })
}

#[unsafe(no_mangle)]
extern "C" fn standinHoldBack(stream: usize, gate: Task) -> u32 {
    in_context("standinHoldBack", format_args!("stream={stream:#x}"), |context| {
        let stream = context.stream(stream)?;
        context.queue.add_gate(stream, gate);
        Ok(())
    })
}

/// A library's task, and the memory that it is for.
#[derive(Clone)]
pub struct LibraryCall {
    task: Arc<Mutex<Task>>,
    spans: Vec<Span>,
}

impl LibraryCall {
    pub fn needs(&self, context: &Context) -> Result<Needs> {
        let holders = self.spans.iter().map(|span| context.holder(span.address, span.bytes));
        let allocations = holders.collect::<Result<_>>()?;
        Ok(Needs { name: "a library call".into(), allocations, module: None })
    }

    pub fn run(&self, memory: &Memory) -> minxla_toolchain::Result<()> {
        let mut buffers: Vec<_> = self.spans.iter().map(|span| vec![0; span.bytes]).collect();
        for (span, buffer) in self.spans.iter().zip(&mut buffers) {
            memory.read(span.address, buffer)?;
        }
        if !lock(&self.task).run(&mut buffers) {
            return Err(Diagnostic::new(Code::KernelTrap, "a library's task panicked"));
        }
        let mut written = self.spans.iter().zip(&buffers).filter(|(span, _)| span.written);
        written.try_for_each(|(span, buffer)| memory.write(span.address, buffer))
    }
}
