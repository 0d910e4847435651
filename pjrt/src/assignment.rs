//! Which devices run a program, as its compile options say.

use crate::error::misuse;
use crate::sys::PJRT_LogicalDeviceIds;
use crate::{Client, Device, Handle};
use minxla::Result;
use prost::Message;
use std::sync::Arc;

/// What matters here of XLA's `CompileOptionsProto`.
#[derive(Message)]
struct CompileOptions {
    #[prost(message, optional, tag = "3")]
    build: Option<BuildOptions>,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(message, optional, tag = "9")]
    grid: Option<Grid>,
}

/// A `DeviceAssignmentProto`.
#[derive(Message)]
struct Grid {
    #[prost(int32, tag = "1")]
    replicas: i32,
    #[prost(int32, tag = "2")]
    partitions: i32,
    #[prost(message, repeated, tag = "3")]
    columns: Vec<Column>,
}

/// The devices of one partition, by replica.
#[derive(Message)]
struct Column {
    #[prost(int64, repeated, tag = "1")]
    ids: Vec<i64>,
}

/// A grid of replicas by partitions. A rank counts along its rows.
pub struct Assignment {
    pub replicas: usize,
    pub partitions: usize,
    /// The device of each rank.
    pub ids: Vec<usize>,
    /// Those of this process, in the same order.
    pub devices: Vec<Arc<Device>>,
    pub handles: Vec<Handle<Device>>,
    pub logical_ids: Vec<PJRT_LogicalDeviceIds>,
}

impl Assignment {
    /// The one that some serialised `options` ask for. If they give no count, it has a partition on each
    /// of `otherwise`.
    pub fn new(client: &Client, options: &[u8], otherwise: &[usize]) -> Result<Self> {
        let options = CompileOptions::decode(options);
        let options =
            options.map_err(|why| misuse(format!("the compile options cannot be read: {why}")))?;
        let build = options.build.unwrap_or_default();
        let count = |given: i64, default| {
            usize::try_from(given).ok().filter(|&it| it > 0).unwrap_or(default)
        };
        let (replicas, partitions) =
            (count(build.replicas, 1), count(build.partitions, otherwise.len()));
        let mut ids = match replicas.saturating_mul(partitions) {
            count if count == otherwise.len() => otherwise.into(),
            count => client.default_ids(count)?,
        };
        if let Some(grid) = build.grid {
            for (rank, id) in ids.iter_mut().enumerate() {
                let given = grid
                    .columns
                    .get(rank % partitions)
                    .and_then(|it| it.ids.get(rank / partitions));
                let given = given.and_then(|&it| it.try_into().ok());
                *id = given.ok_or_else(|| misuse(format!("rank {rank} is assigned no device")))?;
            }
        }

        let (mut devices, mut logical_ids) = (Vec::new(), Vec::new());
        for (rank, &id) in ids.iter().enumerate() {
            let device = client.device(id)?;
            if device.runtime().is_ok() {
                devices.push(device.clone());
                let (replica, partition) = ((rank / partitions) as i32, (rank % partitions) as i32);
                logical_ids.push(PJRT_LogicalDeviceIds { replica, partition });
            }
        }
        let handles = devices.iter().map(Handle::borrowing).collect();
        Ok(Self { replicas, partitions, ids, devices, handles, logical_ids })
    }

    /// It as a `DeviceAssignmentProto`.
    pub fn serialize(&self) -> Vec<u8> {
        let column = |partition| {
            let ids = self.ids.iter().skip(partition).step_by(self.partitions);
            Column { ids: ids.map(|&id| id as i64).collect() }
        };
        let columns = (0..self.partitions).map(column).collect();
        Grid { replicas: self.replicas as i32, partitions: self.partitions as i32, columns }
            .encode_to_vec()
    }
}
