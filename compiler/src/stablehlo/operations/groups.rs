//! Which devices a collective joins.
//!
//! A program's devices form a grid of replicas by partitions, and a rank counts along its rows. The
//! attributes of a collective say what the numbers in its groups are: see "Parallel execution" in
//! StableHLO's specification.

use super::site::{Lowered, Site, invalid, unsupported};
use crate::ops::Collective;
use crate::stablehlo::declared::Declared;
use crate::stablehlo::tree::{Attribute, Operation, field};
use foldhash::HashMap;

type Groups = Vec<Vec<usize>>;

/// The devices that a module says that it is for.
pub(in crate::stablehlo) struct Devices<'a> {
    pub replicas: usize,
    pub partitions: usize,
    /// Shardy's meshes, by name.
    meshes: HashMap<&'a str, &'a Operation>,
}

impl<'a> Devices<'a> {
    pub fn of(module: &'a Operation) -> Option<Self> {
        let mut devices = Self { replicas: 1, partitions: 1, meshes: HashMap::default() };
        module.walk(&mut |operation| {
            let count = |name| operation.symbol(name).parse().unwrap_or(1);
            devices.replicas = devices.replicas.max(count("mhlo.num_replicas"));
            devices.partitions = devices.partitions.max(count("mhlo.num_partitions"));
            if operation.name == "sdy.mesh" {
                devices.meshes.insert(operation.symbol("sym_name"), operation);
            }
        });
        (devices.replicas.checked_mul(devices.partitions)? <= Collective::MAX_RANKS)
            .then_some(devices)
    }

    pub fn count(&self) -> usize {
        self.replicas * self.partitions
    }

    fn rank(&self, replica: usize, partition: usize) -> usize {
        replica * self.partitions + partition
    }
}

/// The groups of a reduction or a gather, whose numbers may be replicas or ranks.
pub(super) fn with_any_ids(site: &Site) -> Lowered<Groups> {
    let devices = site.devices;
    let is_global = site.operation.attribute("use_global_device_ids");
    if is_global.is_some_and(|it| it.word() != Some("false")) {
        return numbers(site, "replica_groups", devices.count());
    }
    if !has_channel(site) {
        return along_one_axis(site, "replica_groups");
    }
    let in_all_partitions = |replicas: Vec<usize>| {
        let cells = (0..devices.partitions).flat_map(|at| replicas.iter().map(move |&it| (it, at)));
        cells.map(|(replica, partition)| devices.rank(replica, partition)).collect()
    };
    let groups = numbers(site, "replica_groups", devices.replicas)?;
    Ok(groups.into_iter().map(in_all_partitions).collect())
}

/// The groups in the attribute `name`. With a channel they are of partitions, and each replica has them.
/// With none it is the other way round.
pub(super) fn along_one_axis(site: &Site, name: &str) -> Lowered<Groups> {
    let &Devices { replicas, partitions, .. } = site.devices;
    let are_partitions = has_channel(site);
    let (along, across) =
        if are_partitions { (partitions, replicas) } else { (replicas, partitions) };
    let groups = numbers(site, name, along)?;
    let mut ranks = Vec::new();
    for other in 0..across {
        let rank = |&own: &usize| match are_partitions {
            true => site.devices.rank(other, own),
            false => site.devices.rank(own, other),
        };
        ranks.extend(groups.iter().map(|group| group.iter().map(rank).collect()));
    }
    Ok(ranks)
}

fn has_channel(site: &Site) -> bool {
    let handle = site.within("channel_handle", "handle").unwrap_or_default();
    let id = site.list("channel_id").unwrap_or_default();
    handle.iter().chain(&id).any(|&number| number > 0)
}

/// The rows of the attribute `name`, whose numbers must be below `count`. No groups mean one of all.
fn numbers(site: &Site, name: &str, count: usize) -> Lowered<Groups> {
    let groups = match site.operation.attribute(name) {
        None => Vec::new(),
        Some(Attribute::Record(_) | Attribute::Opaque) if count == 1 => Vec::new(),
        Some(Attribute::Record(fields)) => along_mesh_axes(site.devices, fields, count)
            .map_or_else(
                || invalid("its axes are not those of a mesh of the module's devices"),
                Ok,
            )?,
        Some(Attribute::Opaque) => return unsupported("with groups in this form"),
        Some(_) => rows(site, name)?,
    };
    if groups.iter().flatten().any(|&number| number >= count) {
        return invalid(format!("it names more devices than the {count} that the module declares"));
    }
    let means_all = groups.is_empty() && name == "replica_groups";
    Ok(if means_all { vec![(0..count).collect()] } else { groups })
}

/// The rows of the matrix `name`, without the negative numbers that pad them.
pub(super) fn rows(site: &Site, name: &str) -> Lowered<Groups> {
    let parse = |row: &Attribute| row.words().iter().map(|word| word.parse().ok()).collect();
    let rows: Option<Vec<Vec<i64>>> = match site.required(name)? {
        Attribute::Dense(_, Declared::Array(ty)) if ty.is_empty() => Some(Vec::new()),
        Attribute::Dense(elements, Declared::Array(ty)) => {
            let flat = match &**elements {
                Attribute::Bytes(bytes) => {
                    Some(bytes.as_chunks().0.iter().map(|&it| i64::from_le_bytes(it)).collect())
                }
                words => parse(words),
            };
            // One number may stand for all.
            let flat = flat.map(|flat: Vec<_>| match flat[..] {
                [only] => vec![only; ty.len().min(2)],
                _ => flat,
            });
            let width = ty.shape.last().copied().unwrap_or(1);
            flat.map(|flat| flat.chunks(width).map(Vec::from).collect())
        }
        lists => lists.items().iter().map(parse).collect(),
    };
    let Some(rows) = rows else { return invalid(format!("`{name}` is no matrix of integers")) };
    let ranks = |row: Vec<i64>| Vec::from_iter(row.into_iter().filter_map(|it| it.try_into().ok()));
    Ok(rows.into_iter().map(ranks).filter(|row| !row.is_empty()).collect())
}

/// The groups whose members differ only along some axes of a mesh, or along factors of those.
fn along_mesh_axes(
    devices: &Devices,
    fields: &[(String, Attribute)],
    count: usize,
) -> Option<Groups> {
    let mesh = devices.meshes.get(field(fields, "mesh")?.word()?.trim_start_matches('@'))?;
    let Attribute::Record(axes) = mesh.attribute("axes")? else { return None };
    let number = |word: &str| word.parse::<usize>().ok().filter(|it| (1..=count).contains(it));
    let sizes = axes.iter().map(|(_, size)| number(size.word()?)).collect::<Option<Vec<_>>>()?;
    if sizes.iter().try_fold(1, |product: usize, &size| product.checked_mul(size))? != count {
        return None;
    }

    // How far each member is from the first of its group.
    let mut offsets = vec![0];
    let mut is_first = vec![true; count];
    for reference in field(fields, "axes")?.items() {
        let words = reference.words();
        let axis = axes.iter().position(|(name, _)| Some(&&**name) == words.first())?;
        let (outer, size) = match words[1..] {
            [outer, size] => (number(outer)?, number(size)?),
            _ => (1, sizes[axis]),
        };
        let stride = sizes[axis..].iter().product::<usize>() / (outer * size);
        if stride == 0 || offsets.len() * size > count {
            return None;
        }
        offsets = offsets.iter().flat_map(|it| (0..size).map(move |at| it + at * stride)).collect();
        for (position, is_first) in is_first.iter_mut().enumerate() {
            *is_first &= (position / stride).is_multiple_of(size);
        }
    }
    let ids = mesh.attribute("device_ids").map(Attribute::words).unwrap_or_default();
    let id = |at: usize| if ids.is_empty() { Some(at) } else { ids.get(at)?.parse().ok() };
    let firsts = (0..count).filter(|&position| is_first[position]);
    firsts.map(|first| offsets.iter().map(|offset| id(first + offset)).collect()).collect()
}
