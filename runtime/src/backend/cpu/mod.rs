//! The CPU backend: a vectorised interpreter for the kernels of [`minxla_compiler::cpu`].

mod attention;
mod attention_products;
mod bf16_gemm;
mod elementwise;
mod f64_gemm;
mod fft;
mod gemm;
mod heap;
mod interpreter;
#[cfg(feature = "cranelift")]
mod jit;
mod kernel;
mod load;
mod maths;
mod operands;
mod scan;
mod scratch;
mod simd;
mod sort;
mod store;
mod stream;
mod threads;
mod trigonometry;
mod weights;

#[cfg(feature = "cranelift")]
pub(crate) use jit::CompiledLoop;
pub(crate) use kernel::LoadedKernel;
pub(crate) use stream::HostStream;
pub(crate) use threads::shareable_cost;

use super::{Event, Memory, Pool, Sink, Stream, Writer};
use crate::Result;
use crate::host::host_bytes;
use minxla_toolchain::Settings;
use std::sync::Arc;
use threads::Threads;

pub(crate) struct Cpu {
    pool: Pool,
    pub threads: Threads,
    pub stream: Arc<HostStream>,
}

impl Cpu {
    pub fn new(settings: &Settings) -> Self {
        let limit = settings.memory_limit.or_else(host_bytes);
        let stream = Arc::<HostStream>::default();
        let pool = Pool::new(heap::Heap { stream: stream.clone() }, limit);
        Self { pool, threads: Threads::new(settings.threads), stream }
    }
}

impl Memory for Cpu {
    fn describe(&self) -> String {
        match self.threads.count() {
            1 => "cpu (1 thread)".into(),
            count => format!("cpu ({count} threads)"),
        }
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn uploader(&self, _: usize) -> Writer {
        Writer::Host(self.stream.reached())
    }

    fn upload(&self, address: u64, bytes: &[u8], after: Event) -> Result<Event> {
        self.wait(after)?;
        let to = std::ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the address is that of a buffer of this size, which no run is using any more.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(after)
    }

    fn download(&self, address: u64, bytes: usize, after: Event, sink: Sink) -> Result<()> {
        self.wait(after)?;
        let from = std::ptr::with_exposed_provenance(address as usize);
        // SAFETY: the address is within a buffer that has this many bytes more, and no run writes
        // it any more.
        sink(unsafe { std::slice::from_raw_parts(from, bytes) });
        Ok(())
    }

    fn copy(&self, to: u64, from: u64, bytes: usize, after: Event) -> Result<Event> {
        let mut outcome = Ok(after);
        self.download(from, bytes, after, &mut |whole| outcome = self.upload(to, whole, after))?;
        outcome
    }

    fn is_on_host(&self) -> bool {
        true
    }
}

impl Stream for Cpu {
    fn record(&self) -> Result<Event> {
        self.stream.record()
    }

    fn has_reached(&self, event: Event) -> Result<bool> {
        self.stream.has_reached(event)
    }

    fn wait(&self, event: Event) -> Result<()> {
        self.stream.wait(event)
    }
}
