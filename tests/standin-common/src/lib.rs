//! What the stand-ins for NVIDIA's libraries share: the way into an exported function, with its log
//! and its injected failures; settings; the work that a library queues on the driver; and the
//! harness of their own tests.
//!
//! `STANDIN_LOG` names a file that gets a line for each call, the symbol first, and a line starting
//! `violation:` for each misuse. Violations also go to stderr.

mod boundary;
pub mod harness;
mod log;
mod settings;
mod task;

pub use boundary::{Boundary, Error, Out, Result, atexit, fresh_handle, lock};
pub use log::{complain, log, violation};
pub use settings::{list_setting, setting};
pub use task::{CurrentContext, Enqueue, HoldBack, Span, Task};
