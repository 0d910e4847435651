//! Running a function on several devices at once.

use super::jit::hollow;
use super::trace;
use crate::array::{Node, Recording, State, evaluate};
use crate::device::{Footprint, ProgramCache};
use crate::team::{Buffers, Team, World};
use crate::tree::{self, Outline, Tree, nodes, rebuild};
use crate::{Array, Code, DType, Device, Diagnostic, Result};
use minxla_compiler::Graph;
use minxla_compiler::ops::{Collective, CollectiveKind};
use std::panic::Location;
use std::sync::Arc;

/// The devices of a [`pmap`], as its function sees them. Every device must make the same calls on it.
#[derive(Debug)]
pub struct Axis {
    size: usize,
}

impl Axis {
    /// How many devices there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The position of this one among them, as an `i32`.
    #[track_caller]
    pub fn index(&self) -> Array {
        Array::compose("index", &[], |trace, _| Ok(Collective::own_rank(trace).convert(DType::I32)))
    }

    /// The sum over all devices of each array of `tree`.
    #[track_caller]
    pub fn sum<T: Tree>(&self, tree: &T) -> T {
        self.apply(CollectiveKind::AllReduce, tree)
    }

    /// Their mean. That of each device's gradient is the gradient of the mean loss.
    #[track_caller]
    pub fn mean<T: Tree>(&self, tree: &T) -> T {
        tree::map(&self.sum(tree), |sum| sum / self.size as f64)
    }

    /// Each array of `tree` from all devices, stacked along a new first axis.
    #[track_caller]
    pub fn gather<T: Tree>(&self, tree: &T) -> T {
        self.apply(CollectiveKind::AllGather, tree)
    }

    #[track_caller]
    fn apply<T: Tree>(&self, kind: CollectiveKind, tree: &T) -> T {
        let collective = Arc::new(Collective { kind, groups: vec![(0..self.size).collect()] });
        let mut results = Vec::new();
        for array in tree::arrays(tree) {
            results.push(match (self.size, kind) {
                (1, CollectiveKind::AllGather) => array.expand_dims(0),
                (1, _) => array,
                _ => array.map(kind.name(), |x| Ok(collective.apply(x))),
            });
        }
        rebuild(tree, nodes(&results), Location::caller())
    }
}

/// A function that has been traced and loaded.
struct Mapped<R> {
    /// What it returned, without the arrays.
    template: R,
    graph: Graph,
    team: Team,
    /// Each device's copies of the arrays that it captures.
    captured: Vec<Buffers>,
}

impl<R> Footprint for Arc<Mapped<R>> {
    fn host_bytes(&self) -> usize {
        self.graph.host_bytes()
            + self.team.locals.iter().map(|it| it.executable.host_bytes()).sum::<usize>()
    }
}

/// [`jit`](crate::jit) for several `devices`, which run `f` at once, each on an argument of its own. Through
/// its [`Axis`] they add and gather each other's arrays: by NCCL between GPUs, and otherwise by copies.
///
/// The arguments must be alike. An array that is not on its device is copied there, and those that `f`
/// captures are copied once. Each result stays on its device. It cannot be called within another transform.
///
/// ```
/// # use minxla::{Array, Device, grad, pmap};
/// let devices = Device::builder().name("cpu").count(2).open_all()?;
/// let step = pmap(&devices, |axis, (weight, x): &(Array, Array)| {
///     let gradient = grad(|weight: &Array| (weight * x).square())(weight);
///     weight - 0.125 * axis.mean(&gradient)
/// });
/// let next = step(&[1f32, 3.0].map(|x| (Array::from(1f32), Array::from(x))))?;
/// assert_eq!([next[0].item::<f32>()?, next[1].item()?], [-0.25; 2]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn pmap<A: Tree, R: Tree, F: Fn(&Axis, &A) -> R>(
    devices: &[Device],
    f: F,
) -> impl Fn(&[A]) -> Result<Vec<R>> + use<A, R, F> {
    let caller = Location::caller();
    let devices = devices.to_vec();
    let world = World::shared(&devices);
    let known = ProgramCache::<Outline, Arc<Mapped<R>>>::default();
    let call = move |args: &[A]| {
        let outline = common_outline(args, devices.len())?;
        let mapped = match known.get(&outline) {
            Some(mapped) => mapped,
            None => known.insert(outline, Arc::new(load(&f, &args[0], &world.clone()?, &devices)?)),
        };
        let mut inputs = Vec::new();
        for ((arg, device), captured) in args.iter().zip(&devices).zip(&mapped.captured) {
            inputs.push([on_device(arg, device)?, captured.clone()].concat());
        }
        let outputs = mapped.team.run(&mapped.graph, inputs, &|| false)?;
        let result = |(buffers, device): (Buffers, &Device)| {
            let typed = mapped.graph.results().zip(buffers);
            let nodes = typed
                .map(|(ty, it)| Node::new(ty.clone(), Some(device.clone()), State::Resident(it)));
            rebuild(&mapped.template, Ok(nodes.collect()), caller)
        };
        Ok(outputs.into_iter().zip(&devices).map(result).collect())
    };
    move |args| call(args).map_err(|error: Diagnostic| error.with_caller(caller))
}

/// The outline of each of `args`, which are for `count` devices.
fn common_outline<A: Tree>(args: &[A], count: usize) -> Result<Outline> {
    let refuse = |why: String| Err(Diagnostic::new(Code::InvalidOperation, format!("pmap: {why}")));
    if args.len() != count || count == 0 {
        return refuse(format!("it has {count} devices, and is given {} arguments", args.len()));
    }
    if Recording::defers(&nodes(&args[0])?) {
        return refuse("it cannot be called within another transform; put that within it".into());
    }
    let outline = Outline::of(&args[0]);
    for other in &args[1..] {
        nodes(other)?;
        outline.require(&Outline::of(other), "pmap: the devices' arguments are not alike")?;
    }
    Ok(outline)
}

fn load<A: Tree, R: Tree>(
    f: impl Fn(&Axis, &A) -> R,
    arg: &A,
    world: &Arc<World>,
    devices: &[Device],
) -> Result<Mapped<R>> {
    let (result, source) = trace(|arg| f(&Axis { size: devices.len() }, arg), arg);
    let source = source?;
    let leaves = Vec::from_iter(source.leaves.into_iter().map(|node| Array::new(Ok(node))));
    let captured =
        devices.iter().map(|device| on_device(&leaves, device)).collect::<Result<_>>()?;
    let team = Team::load(world, &Vec::from_iter(0..devices.len()), &source.graph, None, None)?;
    Ok(Mapped { template: hollow(&result), graph: source.graph, team, captured })
}

fn on_device(tree: &impl Tree, device: &Device) -> Result<Buffers> {
    let nodes = nodes(&tree::to_device(tree, device))?;
    evaluate(&nodes, device)?;
    nodes.iter().map(|node| node.buffer(device)).collect()
}
