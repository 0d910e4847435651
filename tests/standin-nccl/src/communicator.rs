//! One rank's connection to the hub, and the work that it puts on a stream.

use crate::driver::Driver;
use crate::hub::{self, Hello, Message};
use crate::operation::Operation;
use crate::{IN_PROGRESS, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, SYSTEM_ERROR, has_flaw};
use minxla_standin_common::{Error, Result, Span, Task, lock, setting, violation};
use std::collections::VecDeque;
use std::io::BufReader;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex};

pub struct Communicator {
    driver: Driver,
    device: i32,
    pub size: usize,
    socket: TcpStream,
    state: Mutex<State>,
}

/// Operations that are queued together, and their stream.
pub type Group = (Vec<Operation>, usize);

#[derive(Default)]
struct State {
    has_met: bool,
    /// What it has accepted and not finished.
    unfinished: Option<Unfinished>,
    failure: Option<Error>,
    is_aborted: bool,
    /// The messages from each rank, with their tags.
    inboxes: Vec<VecDeque<(String, Vec<u8>)>>,
    gone: Vec<usize>,
}

struct Unfinished {
    was_polled: bool,
    /// It is `None` for joining and finalising.
    group: Option<Group>,
}

impl Communicator {
    pub fn join(port: u16, rank: usize, size: usize) -> Result<Arc<Self>> {
        let driver = Driver::loaded()?;
        let device = driver.device(0)?;
        let card = (setting("STANDIN_NCCL_HOST", String::new()), device);
        let connect = || {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            socket.set_nodelay(true)?;
            hub::send(
                &socket,
                &Message::Hello(Hello { rank, size, card, version: crate::version() }),
                &[],
            )?;
            socket.try_clone().map(|reader| (socket, reader))
        };
        let refused =
            |why| Error::new(SYSTEM_ERROR, format_args!("Connect to port {port} failed : {why}"));
        let (socket, reader) = connect().map_err(refused)?;
        let state = State {
            unfinished: Some(Unfinished { was_polled: false, group: None }),
            inboxes: vec![VecDeque::new(); size],
            ..State::default()
        };
        let this = Arc::new(Self { driver, device, size, socket, state: state.into() });
        let listener = this.clone();
        std::thread::spawn(move || listener.listen(BufReader::new(reader)));
        Ok(this)
    }

    fn listen(&self, mut socket: BufReader<TcpStream>) {
        while let Ok((message, payload)) = hub::receive(&mut socket) {
            let mut state = lock(&self.state);
            match message {
                Message::Verdict(None) => state.has_met = true,
                Message::Verdict(Some((code, why))) => state.failure = Some(Error::new(code, why)),
                Message::Data { peer, tag, .. } => state.inboxes[peer].push_back((tag, payload)),
                Message::Gone(rank) => state.gone.push(rank),
                Message::Hello(_) => {}
            }
        }
        lock(&self.state).gone.extend(0..self.size);
    }

    /// Fails unless it can take an operation on `stream`.
    pub fn check(&self, stream: usize) -> Result {
        let rule = match () {
            () if stream == 0 => "the default stream would wait for all others",
            () if self.driver.device(stream)? != self.device => "another GPU is current",
            () if lock(&self.state).unfinished.is_some() => "its last call is still in progress",
            () => return lock(&self.state).failure.clone().map_or(Ok(()), Err),
        };
        Err(Error::violation(INVALID_USAGE, rule))
    }

    pub fn accept(&self, group: Group) -> Result {
        let operands = Vec::from_iter(group.0.iter().map(|it| it.operands(self.size)));
        let overlap = |a: &Range<u64>, b: &Range<u64>| a.start.max(b.start) < a.end.min(b.end);
        for [_, written] in &operands {
            if operands.iter().flatten().filter(|other| overlap(written, other)).count() > 1 {
                return Err(Error::violation(
                    INVALID_ARGUMENT,
                    "a result overlaps another operand",
                ));
            }
        }
        lock(&self.state).unfinished = Some(Unfinished { was_polled: false, group: Some(group) });
        Err(Error::new(IN_PROGRESS, ""))
    }

    /// What `ncclCommGetAsyncError` reports.
    pub fn poll(self: &Arc<Self>) -> Result {
        let mut state = lock(&self.state);
        state.failure.clone().map_or(Ok(()), Err)?;
        let has_met = state.has_met;
        let Some(unfinished) = &mut state.unfinished else { return Ok(()) };
        if !std::mem::replace(&mut unfinished.was_polled, true) || !has_met {
            return Err(Error::new(IN_PROGRESS, ""));
        }
        let group = state.unfinished.take().and_then(|it| it.group);
        // The driver may be running work that locks it.
        drop(state);
        group.map_or(Ok(()), |group| self.queue(group))
    }

    pub fn finalize(&self) -> Result {
        let flushing = Unfinished { was_polled: false, group: None };
        match lock(&self.state).unfinished.replace(flushing) {
            None => Err(Error::new(IN_PROGRESS, "")),
            Some(_) => Err(Error::violation(INVALID_USAGE, "its last call is still in progress")),
        }
    }

    pub fn abort(&self) {
        lock(&self.state).is_aborted = true;
        // It fails only if the hub has gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn queue(self: &Arc<Self>, (operations, stream): Group) -> Result {
        if has_flaw("shm") {
            let why = "Error while creating shared memory segment /dev/shm/nccl-0 (size 9637888)";
            return Err(Error::new(SYSTEM_ERROR, why));
        }
        let side = |side: usize| {
            let used = operations.iter().filter(|it| !it.operands(self.size)[side].is_empty());
            let with_span = used.map(|it| {
                let Range { start, end } = it.operands(self.size)[side];
                (*it, Span { address: start, bytes: (end - start) as usize, written: side == 1 })
            });
            with_span.collect::<(Vec<_>, Vec<_>)>()
        };
        let ((senders, read), (receivers, written)) = (side(0), side(1));
        let [sender, gate, receiver] = [(); 3].map(|()| self.clone());
        let awaited = receivers.clone();
        self.driver.enqueue(
            stream,
            &read,
            Task::new(move |buffers| sender.send(&senders, buffers)),
        )?;
        self.driver.hold_back(stream, move || gate.has_all(&awaited))?;
        self.driver.enqueue(
            stream,
            &written,
            Task::new(move |buffers| receiver.receive(&receivers, buffers)),
        )
    }

    fn send(&self, operations: &[Operation], buffers: &mut [&mut [u8]]) {
        for (operation, buffer) in operations.iter().zip(buffers).filter(|_| !has_flaw("hang")) {
            for (peer, part) in operation.targets(self.size) {
                let message = Message::Data { peer, tag: operation.tag(), bytes: part.len() };
                // If the hub has gone, the wait for its answers shows that.
                let _ = hub::send(&self.socket, &message, &buffer[part]);
            }
        }
    }

    /// Whether all that `operations` wait for has come. After a failure that stays false until the abort.
    fn has_all(&self, operations: &[Operation]) -> bool {
        let mut state = lock(&self.state);
        if state.is_aborted {
            return true;
        }
        let mut taken = vec![0; self.size];
        for operation in operations.iter().filter(|_| state.failure.is_none()).collect::<Vec<_>>() {
            for source in operation.sources(self.size) {
                let failure = match state.inboxes[source].get(taken[source]) {
                    Some((tag, _)) if *tag == operation.tag() => None,
                    Some((tag, _)) => {
                        let rule = format!(
                            "rank {source} is in {tag}, and this one in {}",
                            operation.tag()
                        );
                        violation("ncclGroupEnd", &rule);
                        Some(Error::new(INVALID_USAGE, rule))
                    }
                    None if state.gone.contains(&source) && !has_flaw("silent") => {
                        Some(Error::new(REMOTE_ERROR, "Connection closed by remote peer"))
                    }
                    None => return false,
                };
                state.failure = state.failure.take().or(failure);
                taken[source] += 1;
            }
        }
        state.failure.is_none()
    }

    fn receive(&self, operations: &[Operation], buffers: &mut [&mut [u8]]) {
        let mut state = lock(&self.state);
        for (operation, buffer) in operations.iter().zip(buffers) {
            if state.is_aborted {
                buffer.fill(0xAB);
                continue;
            }
            let pieces =
                operation.sources(self.size).filter_map(|source| state.inboxes[source].pop_front());
            buffer.copy_from_slice(&operation.combine(pieces.map(|(_, piece)| piece).collect()));
            if has_flaw("wrong") {
                buffer.fill(0);
            }
        }
    }
}
