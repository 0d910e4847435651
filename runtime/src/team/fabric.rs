//! NCCL's communicators between the GPUs of a world, and the deadlines of their collectives.
//!
//! A new communicator must pass a self-check before any program depends on it. From then on a watchdog
//! follows each collective. If one fails or is overdue, the processes hold a roll call to learn who is
//! missing, and the fabric is *abandoned*: its GPUs are poisoned and its communicators aborted, which
//! ends every wait on them.

use super::cluster::never_arrived;
use super::roll_call::{self, Counts};
use super::world::{Roster, key_of};
use crate::backend::cuda::{Flight, Link};
use crate::executor::IsCancelled;
use crate::{Code, Device, Diagnostic, Result, lock};
use minxla_nccl::{Call, Communicator, Element, UniqueId};
use minxla_toolchain::nccl::{broken_peer_access, unreachable_ranks};
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

/// How often the watchdog looks at collectives.
const TICK: Duration = Duration::from_millis(20);
/// How long NCCL has to deliver what it still holds, when all is well.
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// The bytes of a self-check. NCCL has other protocols for a few.
const CHECK_BYTES: usize = 1 << 20;
/// How long it may take. Its members have only just met, so none is busy.
const CHECK_TIME: Duration = Duration::from_secs(30);

pub(super) struct Fabric {
    roster: Arc<Roster>,
    /// The GPUs of this process, by their ids.
    ports: BTreeMap<usize, Port>,
    failure: OnceLock<Diagnostic>,
}

struct Port {
    device: Device,
    link: Link,
    /// By the ids of their members.
    channels: Mutex<BTreeMap<Vec<usize>, Arc<Channel>>>,
    /// The collectives that are not known to be done, oldest first.
    watched: Mutex<VecDeque<Watched>>,
}

/// One GPU's part in one group.
struct Channel {
    group: Vec<usize>,
    /// It is `None` once it has been aborted.
    communicator: Mutex<Option<Communicator>>,
    started: AtomicU64,
}

struct Watched {
    flight: Arc<Flight>,
    channel: Arc<Channel>,
    /// How many its channel had started, with it.
    number: u64,
    /// When it was first seen to wait for nothing but other ranks.
    since: Option<Instant>,
}

/// How a collective has gone wrong.
enum Symptom {
    Overdue,
    Failed(Diagnostic),
}

impl Fabric {
    /// Loads NCCL, unless some device is no GPU or has it turned off.
    pub fn open(roster: &Arc<Roster>) -> Result<Option<Arc<Self>>> {
        let mut ports = BTreeMap::new();
        for (id, member) in roster.members.iter().enumerate() {
            let Some(device) = member.device.clone() else { continue };
            let Some(link) = device.ptx().map_or(Ok(None), |ptx| ptx.backend.link())? else {
                return Ok(None);
            };
            ports.insert(
                id,
                Port { device, link, channels: Mutex::default(), watched: Mutex::default() },
            );
        }
        let fabric = Arc::new(Self { roster: roster.clone(), ports, failure: OnceLock::new() });
        let weak = Arc::downgrade(&fabric);
        let watchdog = std::thread::Builder::new().name("minxla-watchdog".into());
        watchdog.spawn(move || watch(&weak)).map_err(super::no_thread)?;
        if let Some(cluster) = roster.cluster.clone() {
            let weak = Arc::downgrade(&fabric);
            let listen = move || roll_call::listen(&cluster, || Some(weak.upgrade()?.counts()));
            let listener = std::thread::Builder::new().name("minxla-listener".into());
            listener.spawn(listen).map_err(super::no_thread)?;
        }
        Ok(Some(fabric))
    }

    pub fn health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Makes a communicator for the local members of `group`, unless they have one.
    pub fn connect(&self, group: &[usize], is_cancelled: IsCancelled) -> Result<()> {
        let port = |(position, id)| Some((position, self.ports.get(id)?));
        let ports = Vec::from_iter(group.iter().enumerate().filter_map(port));
        if ports.iter().all(|(_, port)| lock(&port.channels).contains_key(group)) {
            return Ok(());
        }
        let id = self.unique_id(group, is_cancelled)?;
        let failure = OnceLock::new();
        let join = |position, port: &Port| {
            let joined = port.join(&id, position, group.len(), &|waited, is_joined| {
                let limit = if is_joined { CHECK_TIME } else { Duration::MAX };
                if failure.get().is_some() || waited > limit.min(self.roster.timeout) {
                    return Err(match is_joined {
                        true => broken_peer_access(&format!("has not ended in {waited:.0?}")),
                        false => unreachable_ranks(group, waited),
                    });
                }
                Ok(())
            });
            joined.map_err(|error| failure.set(error)).ok()
        };
        // Each waits for all the others.
        let communicators = std::thread::scope(|scope| {
            let spawn = |&(position, port)| {
                let thread =
                    std::thread::Builder::new().spawn_scoped(scope, move || join(position, port));
                thread.map_err(|why| failure.set(super::no_thread(why))).ok()
            };
            let threads = Vec::from_iter(ports.iter().map(spawn));
            Vec::from_iter(threads.into_iter().map(|thread| thread?.join().ok()?))
        });
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        for ((_, port), communicator) in ports.into_iter().zip(communicators) {
            let channel = Channel {
                group: group.into(),
                communicator: communicator.into(),
                started: 0.into(),
            };
            lock(&port.channels).insert(group.into(), channel.into());
        }
        Ok(())
    }

    /// The id of a new communicator, which its first member makes.
    fn unique_id(&self, group: &[usize], is_cancelled: IsCancelled) -> Result<UniqueId> {
        let key = format!("id/{}", key_of(group));
        if let Some(first) = self.ports.get(&group[0]) {
            let id = first.link.unique_id()?;
            self.roster.cluster.iter().try_for_each(|cluster| cluster.put(&key, &id.to_vec()))?;
            return Ok(id);
        }
        let deadline = self.roster.deadline();
        let id = self
            .roster
            .cluster
            .as_ref()
            .and_then(|it| it.wait::<Vec<u8>>(&key, deadline, is_cancelled));
        id.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| {
            let who = self.roster.name(self.roster.members[group[0]].process);
            never_arrived(&who, "started NCCL", self.roster.timeout)
        })
    }

    /// Queues `calls` on the GPU `id`, within `group`.
    ///
    /// # Safety
    ///
    /// As for [`Link::start`].
    pub unsafe fn start(&self, id: usize, group: &[usize], calls: &[Call]) -> Result<Arc<Flight>> {
        let port = &self.ports[&id];
        let channel = lock(&port.channels)[group].clone();
        let number = channel.started.fetch_add(1, Ordering::Relaxed) + 1;
        let is_overdue = Cell::new(false);
        let patience = |waited| {
            is_overdue.set(waited > self.roster.timeout);
            if is_overdue.get() { Err(self.stall()) } else { self.health() }
        };
        let started = match &mut *lock(&channel.communicator) {
            // SAFETY: the caller's.
            Some(communicator) => unsafe { port.link.start(communicator, calls, &patience) },
            None => Err(self.stall()),
        };
        let symptom =
            |error| if is_overdue.get() { Symptom::Overdue } else { Symptom::Failed(error) };
        let flight = Arc::new(started.map_err(|error| self.blame(symptom(error), group, number))?);
        lock(&port.watched).push_back(Watched {
            flight: flight.clone(),
            channel,
            number,
            since: None,
        });
        Ok(flight)
    }

    pub fn finish(&self, id: usize, flight: &Flight) -> Result<()> {
        self.ports[&id].link.finish(flight)
    }

    fn stall(&self) -> Diagnostic {
        broken_peer_access(&format!("has not ended in {:?}", self.roster.timeout))
    }

    /// Ends all its collectives, and returns the first reason given for that.
    pub fn abandon(&self, why: Diagnostic) -> Diagnostic {
        let why = self
            .failure
            .get_or_init(|| why.with_consequence("this process can no longer use its GPUs"));
        self.ports.values().for_each(|port| port.link.abandon(why.clone()));
        self.close(drop);
        why.clone()
    }

    /// Gives each communicator to `end`. One may wait for a kernel that is queued behind another's, so they
    /// are ended all at once.
    fn close(&self, end: fn(Communicator)) {
        std::thread::scope(|scope| {
            for channel in self.ports.values().flat_map(Port::channels) {
                let communicator = lock(&channel.communicator).take();
                // With no thread to be had, it is dropped on this one.
                let _ =
                    std::thread::Builder::new().spawn_scoped(scope, move || communicator.map(end));
            }
        });
        self.ports.values().for_each(|port| port.link.drain());
    }

    /// Forgets the collectives that are done, and abandons the fabric if one has failed or is overdue.
    /// Returns whether any is left to watch.
    fn inspect(&self) -> bool {
        let mut is_busy = false;
        for port in self.ports.values().filter(|_| self.health().is_ok()) {
            // The others would wait for a GPU that has faulted.
            let oldest = port.oldest().map_err(|fault| self.abandon(fault));
            let Ok(Some((channel, number, waited))) = oldest else { continue };
            // While it is locked, a rank is polling it.
            let mut unused = channel.communicator.try_lock().ok();
            let health =
                unused.as_mut().and_then(|it| it.as_mut()).map_or(Ok(()), Communicator::check);
            drop(unused);
            let symptom = match health {
                Err(error) => Symptom::Failed(error),
                Ok(()) if waited > self.roster.timeout => Symptom::Overdue,
                Ok(()) => {
                    is_busy = true;
                    continue;
                }
            };
            self.abandon(self.blame(symptom, &channel.group, number));
        }
        is_busy
    }

    fn counts(&self) -> Counts {
        let count =
            |id, it: Arc<Channel>| (id, it.group.clone(), it.started.load(Ordering::Relaxed));
        self.ports
            .iter()
            .flat_map(|(&id, port)| port.channels().into_iter().map(move |it| count(id, it)))
            .collect()
    }

    /// The rank that is to blame for the `symptom` of the collective with this `number` in `group`, if any is.
    fn blame(&self, symptom: Symptom, group: &[usize], number: u64) -> Diagnostic {
        if let Err(earlier) = self.health() {
            return earlier;
        }
        let mut counts = self.counts();
        if let Some(cluster) = &self.roster.cluster {
            match roll_call::hold(cluster, counts.clone()) {
                Ok(theirs) => counts.extend(theirs),
                Err(process) => {
                    let who = self.roster.name(process);
                    return Diagnostic::new(Code::RankLost, format!("{who} has left a collective, and does not answer"))
                        .with_fix("read that process's log, and `dmesg` on its machine for the OOM killer; then restart the job");
                }
            }
        }
        // Before the deadline, it is no fault to be behind.
        if let Symptom::Failed(error) = symptom {
            return error;
        }
        match counts.iter().find(|(_, theirs, count)| theirs == group && *count < number) {
            Some((id, ..)) => {
                never_arrived(&format!("rank {id}"), "come to a collective", self.roster.timeout)
            }
            None => self.stall(),
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        // Other processes may need the collectives that are still queued.
        while self.inspect() {
            std::thread::sleep(TICK);
        }
        self.close(|communicator| communicator.finish(CLOSING_TIME));
    }
}

fn watch(fabric: &Weak<Fabric>) {
    while fabric.upgrade().map(|fabric| fabric.inspect()).is_some() {
        std::thread::sleep(TICK);
    }
}

impl Port {
    fn channels(&self) -> Vec<Arc<Channel>> {
        lock(&self.channels).values().cloned().collect()
    }

    /// The channel and the number of its oldest collective that is not done, and how long that has waited.
    fn oldest(&self) -> Result<Option<(Arc<Channel>, u64, Duration)>> {
        let mut watched = lock(&self.watched);
        while let Some(oldest) = watched.front_mut() {
            if oldest.flight.is_done()? {
                watched.pop_front();
                continue;
            }
            if oldest.since.is_none() && oldest.flight.is_ready()? {
                oldest.since = Some(Instant::now());
            }
            let waited = oldest.since.map_or(Duration::ZERO, |it| it.elapsed());
            return Ok(Some((oldest.channel.clone(), oldest.number, waited)));
        }
        Ok(None)
    }

    /// Joins a communicator, and has it count its members. Broken access between cards shows only then.
    /// `patience` is told how long a wait has lasted, and whether the members have met.
    fn join(
        &self,
        id: &UniqueId,
        position: usize,
        size: usize,
        patience: &dyn Fn(Duration, bool) -> Result<()>,
    ) -> Result<Communicator> {
        // NCCL needs memory too.
        self.device.store().pool().release();
        let words =
            |word: usize| (word as u32).to_le_bytes().repeat(CHECK_BYTES / size_of::<u32>());
        let (ones, count) = (self.device.upload(&words(1))?, self.device.upload(&words(0))?);
        let call = Call::AllReduce {
            from: ones.address(),
            to: count.address(),
            bytes: CHECK_BYTES,
            element: Element::U32,
        };

        let checked = || {
            let mut communicator =
                self.link.join(id, position, size, &|waited| patience(waited, false))?;
            // SAFETY: the buffers outlive the `drain` below.
            let flight = unsafe {
                self.link.start(&mut communicator, &[call], &|waited| patience(waited, true))
            }?;
            let start = Instant::now();
            while !flight.is_done()? {
                communicator.check()?;
                patience(start.elapsed(), true)?;
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(communicator)
        };
        let communicator: Result<_> = checked();
        self.link.drain();
        let communicator = communicator?;

        let mut counted = Vec::new();
        count.read(&mut |piece| counted.extend_from_slice(piece))?;
        if counted != words(size) {
            return Err(broken_peer_access("has given a wrong sum"));
        }
        Ok(communicator)
    }
}
