//! All the devices of a job, and how those that run a program get in touch.

use super::Schedule;
use super::cluster::{Cluster, never_arrived};
use super::fabric::Fabric;
use crate::executor::IsCancelled;
use crate::{Code, Device, Diagnostic, Result, Severity, lock};
use minxla_toolchain::Choice;
use minxla_toolchain::cache::digest;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// One device of a job. Its position among them is its id.
#[derive(Clone)]
pub struct Member {
    /// The process that has it.
    pub process: usize,
    /// What it is, for people.
    pub description: String,
    /// It is `None` in every other process.
    pub device: Option<Device>,
}

/// The devices of all the processes of a job.
pub struct World {
    roster: Arc<Roster>,
    state: Mutex<State>,
}

/// Who is in a world.
pub(super) struct Roster {
    pub members: Vec<Member>,
    pub cluster: Option<Cluster>,
    /// How long a rank waits for another.
    pub timeout: Duration,
}

#[derive(Default)]
struct State {
    fabric: Option<Arc<Fabric>>,
    /// Whether teams within this process do without NCCL.
    uses_copies: bool,
    /// Why the processes are out of step for good, if they are.
    failure: Option<Diagnostic>,
    /// By the ids of each team that spans processes.
    histories: HashMap<Vec<usize>, History>,
}

/// The programs that a team has run. Comparing each with the other processes would cost a round trip a
/// step, so one is compared only the first time that it follows another.
#[derive(Default)]
struct History {
    latest: String,
    agreed: HashSet<[String; 2]>,
    comparisons: usize,
}

impl Roster {
    /// The ranks of `process`, in words.
    pub fn name(&self, process: usize) -> String {
        let ids = (0..self.members.len()).filter(|&id| self.members[id].process == process);
        match Vec::from_iter(ids)[..] {
            [only] => format!("rank {only} (process {process})"),
            [first, .., last] => format!("process {process} (ranks {first} to {last})"),
            [] => format!("process {process}"),
        }
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}

/// The short form of some `ids` in a key.
pub(super) fn key_of(ids: &[usize]) -> String {
    digest(format!("{ids:?}").as_bytes())
}

impl World {
    /// The world of these `devices`, and of those that the other processes of a `cluster` bring.
    pub fn new(devices: &[Device], cluster: Option<Cluster>) -> Result<Arc<Self>> {
        let timeout = devices.first().map_or(Duration::ZERO, |it| it.settings().peer_timeout);
        let own = |process| {
            let member = move |it: &Device| Member {
                process,
                description: it.to_string(),
                device: Some(it.clone()),
            };
            devices.iter().map(member)
        };
        let mut roster = Roster { members: Vec::new(), cluster: cluster.clone(), timeout };
        let Some(cluster) = cluster else {
            roster.members.extend(own(0));
            return Ok(Arc::new(Self { roster: roster.into(), state: Mutex::default() }));
        };
        let descriptions = Vec::from_iter(devices.iter().map(Device::to_string));
        cluster.put(&format!("devices/{}", cluster.process), &descriptions)?;
        let deadline = roster.deadline();
        for process in 0..cluster.process_count {
            if process == cluster.process {
                roster.members.extend(own(process));
                continue;
            }
            let theirs =
                cluster.wait::<Vec<String>>(&format!("devices/{process}"), deadline, &|| false);
            let late =
                || never_arrived(&format!("process {process}"), "opened minxla's devices", timeout);
            let member = |description| Member { process, description, device: None };
            roster.members.extend(theirs.ok_or_else(late)?.into_iter().map(member));
        }
        Ok(Arc::new(Self { roster: roster.into(), state: Mutex::default() }))
    }

    /// A world of just these `devices`. Communicators take time and memory, so one that is in use is shared.
    pub(crate) fn shared(devices: &[Device]) -> Result<Arc<Self>> {
        static WORLDS: Mutex<Vec<Weak<World>>> = Mutex::new(Vec::new());
        let mut worlds = lock(&WORLDS);
        worlds.retain(|world| world.strong_count() > 0);
        let has_them = |world: &Arc<Self>| {
            world.members().iter().flat_map(|member| &member.device).eq(devices)
        };
        if let Some(world) = worlds.iter().filter_map(Weak::upgrade).find(has_them) {
            return Ok(world);
        }
        Self::new(devices, None).inspect(|world| worlds.push(Arc::downgrade(world)))
    }

    /// Its devices, by their ids.
    pub fn members(&self) -> &[Member] {
        &self.roster.members
    }

    /// The rank and the device of each of `ids` that is in this process. There is at least one.
    pub(super) fn local_ranks(&self, ids: &[usize]) -> Result<Vec<(usize, Device)>> {
        let refuse = |why: &str| {
            Err(Diagnostic::new(Code::InvalidOperation, format!("the devices {ids:?} {why}")))
        };
        let mut locals = Vec::<(usize, Device)>::new();
        for (rank, &id) in ids.iter().enumerate() {
            let Some(member) = self.members().get(id) else { return refuse("do not all exist") };
            let Some(device) = &member.device else { continue };
            if locals.iter().any(|(_, other)| other == device) {
                return refuse("are not all different");
            }
            locals.push((rank, device.clone()));
        }
        if locals.is_empty() { refuse("include none of this process") } else { Ok(locals) }
    }

    /// Readies the team `ids` for the collectives of `schedule`. With no fabric, they are copies.
    pub(super) fn connect(
        &self,
        ids: &[usize],
        schedule: &Schedule,
        is_cancelled: IsCancelled,
    ) -> Result<Option<Arc<Fabric>>> {
        if schedule.groups.is_empty() {
            return Ok(None);
        }
        let state = &mut *lock(&self.state);
        state.failure.clone().map_or(Ok(()), Err)?;
        state.fabric.iter().try_for_each(|fabric| fabric.health())?;
        // A team that spans processes has no other way.
        let first = self.members()[ids[0]].device.as_ref().filter(|_| self.is_local(ids));
        if first.is_some() && state.uses_copies {
            return Ok(None);
        }
        match (self.with_nccl(state, ids, schedule, is_cancelled), first) {
            (Ok(Some(fabric)), _) => return Ok(Some(fabric)),
            (Ok(None), Some(_)) => {}
            (Ok(None), None) => {
                let message = "collectives between processes need GPUs and NCCL";
                return Err(Diagnostic::new(Code::ProgramUnsupported, message)
                    .with_fix("to try a sharded program without them, use one process and MINXLA_DEVICE_COUNT"));
            }
            // Unless the user has asked for that very copy.
            (Err(error), Some(device)) if !matches!(device.settings().nccl, Choice::Path(_)) => {
                let warning =
                    error.with_consequence("collectives go through the host, which is slower");
                device.add_finding(warning.with_severity(Severity::Warning));
            }
            (Err(error), _) if error.code() == Code::RankMismatch => return Err(error),
            (Err(error), _) => return Err(state.failure.insert(error).clone()),
        }
        state.uses_copies = true;
        Ok(None)
    }

    /// Whether all of `ids` are in this process.
    pub(super) fn is_local(&self, ids: &[usize]) -> bool {
        ids.iter().all(|&id| self.members()[id].device.is_some())
    }

    fn with_nccl(
        &self,
        state: &mut State,
        ids: &[usize],
        schedule: &Schedule,
        is_cancelled: IsCancelled,
    ) -> Result<Option<Arc<Fabric>>> {
        if state.fabric.is_none() {
            state.fabric = Fabric::open(&self.roster)?;
        }
        let Some(fabric) = &state.fabric else { return Ok(None) };
        self.compare_programs(&mut state.histories, ids, &schedule.digest, is_cancelled)?;
        // Every process takes them in one order.
        schedule.groups.iter().try_for_each(|group| fabric.connect(group, is_cancelled))?;
        Ok(Some(fabric.clone()))
    }

    /// Fails unless every process of the team `ids` is about to run the collectives with this `digest`.
    fn compare_programs(
        &self,
        histories: &mut HashMap<Vec<usize>, History>,
        ids: &[usize],
        digest: &str,
        is_cancelled: IsCancelled,
    ) -> Result<()> {
        let Some(cluster) = self.roster.cluster.as_ref().filter(|_| !self.is_local(ids)) else {
            return Ok(());
        };
        let history = histories.entry(ids.into()).or_default();
        let step = [history.latest.clone(), digest.into()];
        if !history.agreed.contains(&step) {
            history.comparisons += 1;
            let key =
                |process| format!("program/{}/{}/{process}", key_of(ids), history.comparisons);
            cluster.put(&key(cluster.process), &digest)?;
            let deadline = self.roster.deadline();
            for process in BTreeSet::from_iter(ids.iter().map(|&id| self.members()[id].process)) {
                let who = self.roster.name(process);
                let late = || never_arrived(&who, "come to this program", self.roster.timeout);
                if cluster.wait::<String>(&key(process), deadline, is_cancelled).ok_or_else(late)?
                    != digest
                {
                    let message =
                        format!("{who} runs a program with other collectives than this one");
                    return Err(Diagnostic::new(Code::RankMismatch, message).with_fix(
                        "have every process call the same functions, in one order and with equal shapes",
                    ));
                }
            }
            history.agreed.insert(step);
        }
        history.latest = digest.into();
        Ok(())
    }
}
