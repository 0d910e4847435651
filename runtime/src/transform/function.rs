//! A traced function, and its calls.

use crate::array::{Flattened, Node, Nodes, Recording, State, evaluate, placement, replay};
use crate::backend::{Buffer, Tally};
use crate::device::Footprint;
use crate::executor::{Caller, Executable};
use crate::saved::Build;
use crate::{Device, Diagnostic, Result, lock};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// A graph that is compiled once for each device that it is called on.
pub(crate) struct Function {
    pub source: Flattened,
    compiled: Mutex<Vec<Compiled>>,
    /// That of its graph, and of all that it has compiled.
    host_bytes: AtomicUsize,
    /// Why it was traced, if that was not for the first time.
    note: Option<Diagnostic>,
    /// What a saved executable has of it.
    pub build: Option<Build>,
}

struct Compiled {
    device: Device,
    executable: Arc<Executable>,
    _graph: Tally,
}

impl Function {
    pub fn new(source: Flattened, note: Option<Diagnostic>) -> Self {
        let host_bytes = source.graph.host_bytes().into();
        Self { source, compiled: Mutex::default(), host_bytes, note, build: None }
    }

    /// Starts it, or within a transformed function, becomes part of that.
    pub fn call(&self, args: Nodes) -> Result<Nodes> {
        self.call_donating(&mut Vec::new(), args)
    }

    /// Calls it on `state` and then `args`. It overwrites the memory of each array of the state that its
    /// graph donates, unless something else holds that. If it fails, `state` is as it was, or is empty
    /// if it may have been overwritten.
    pub fn call_donating(&self, state: &mut Nodes, args: Nodes) -> Result<Nodes> {
        let Flattened { graph, leaves, device } = &self.source;
        let args = [&state[..], &args, leaves].concat();
        if Recording::defers(&args) {
            return replay(graph, &args, device.as_ref());
        }
        let (device, is_tied) = placement(&args, device.as_ref())?;
        evaluate(&args, &device)?;
        let mut inputs = args.iter().map(|arg| arg.buffer(&device)).collect::<Result<Vec<_>>>()?;

        // A node keeps its buffer from being overwritten, so ours must go.
        drop(args);
        let types = Vec::from_iter(state.drain(..).map(|it| (it.ty.clone(), it.device.clone())));
        let has_started = AtomicBool::new(false);
        // This is asked before each step.
        let is_cancelled = || {
            has_started.store(true, Ordering::Relaxed);
            false
        };
        let outcome = device.run_for(
            graph,
            &mut inputs,
            || self.compiled(&device),
            Caller { is_cancelled: &is_cancelled, peer: None },
        );

        let node = |((ty, device), buffer): (_, Arc<Buffer>)| {
            Node::new(ty, device, State::Resident(buffer))
        };
        if outcome.is_err() && !has_started.into_inner() {
            state.extend(types.into_iter().zip(inputs).map(node));
        }
        let tie = is_tied.then_some(device);
        let types = graph.results().map(|ty| (ty.clone(), tie.clone()));
        Ok(types.zip(outcome?).map(node).collect())
    }

    fn compiled(&self, device: &Device) -> Result<Arc<Executable>> {
        let mut all = lock(&self.compiled);
        if let Some(compiled) = all.iter().find(|compiled| compiled.device == *device) {
            return Ok(compiled.executable.clone());
        }
        if let Some(note) = &self.note {
            device.note_recompile(note.clone());
        }
        let graph = &self.source.graph;
        let executable = device.compile_saved(graph, self.build.as_ref())?;
        self.host_bytes.fetch_add(executable.host_bytes(), Ordering::Relaxed);
        let _graph = device.store().pool().tally(graph.host_bytes());
        all.push(Compiled { device: device.clone(), executable: executable.clone(), _graph });
        Ok(executable)
    }
}

impl Footprint for Function {
    fn host_bytes(&self) -> usize {
        self.host_bytes.load(Ordering::Relaxed)
    }
}
