//! Profiles in the form that XLA's profiler collects: an `XSpace` of TSL's `xplane.proto`. Only the
//! fields that are written are declared.

use minxla::tooling::Span;
use prost::Message;
use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

/// The names of the figures of each event, whose ids count from 1. Tools know an operation of a device
/// by its `hlo_op`.
const STAT_NAMES: [&str; 4] = ["source", "bytes_accessed", "flops", "hlo_op"];

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = 1)]
    planes: Vec<Plane>,
}

/// A device.
#[derive(Message)]
struct Plane {
    #[prost(int64, tag = 1)]
    id: i64,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(message, repeated, tag = 3)]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = 4)]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = 5)]
    stat_metadata: BTreeMap<i64, Metadata>,
}

#[derive(Message, PartialEq)]
struct Metadata {
    #[prost(int64, tag = 1)]
    id: i64,
    #[prost(string, tag = 2)]
    name: String,
}

/// A stream.
#[derive(Message)]
struct Line {
    #[prost(string, tag = 2)]
    name: String,
    /// From the Unix epoch.
    #[prost(int64, tag = 3)]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = 4)]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = 1)]
    metadata_id: i64,
    #[prost(int64, optional, tag = 2)]
    offset_ps: Option<i64>,
    #[prost(int64, tag = 3)]
    duration_ps: i64,
    #[prost(message, repeated, tag = 4)]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Stat {
    #[prost(int64, tag = 1)]
    metadata_id: i64,
    #[prost(uint64, optional, tag = 3)]
    number: Option<u64>,
    #[prost(string, optional, tag = 5)]
    text: Option<String>,
}

pub fn encode(profiles: &[Vec<Span>]) -> Vec<u8> {
    let planes = profiles.iter().zip(0..).filter_map(|(spans, id)| plane(id, spans));
    Space { planes: planes.collect() }.encode_to_vec()
}

fn plane(id: i64, spans: &[Span]) -> Option<Plane> {
    let start = spans.iter().map(|span| span.time.start).min()?;
    let mut ids = BTreeMap::new();
    let mut events = Vec::new();
    for span in spans {
        let unused_id = ids.len() as i64 + 1;
        events.push(event(span, *ids.entry(span.name.as_str()).or_insert(unused_id), start));
    }

    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let timestamp_ns = since_epoch.saturating_sub(start.elapsed()).as_nanos() as i64;
    let metadata = |(name, id): (&str, i64)| (id, Metadata { id, name: name.into() });
    Some(Plane {
        id,
        // Viewers show a plane only if its name has one of a few prefixes.
        name: format!("/device:CUSTOM:{id} minxla"),
        lines: vec![Line { name: "Kernels".into(), timestamp_ns, events }],
        event_metadata: ids.into_iter().map(metadata).collect(),
        stat_metadata: STAT_NAMES.into_iter().zip(1..).map(metadata).collect(),
    })
}

fn event(span: &Span, metadata_id: i64, start: Instant) -> Event {
    let picoseconds = |time: Duration| (time.as_nanos() as i64).saturating_mul(1000);
    let number =
        |metadata_id, value: usize| Stat { metadata_id, number: Some(value as u64), text: None };
    let text = |metadata_id, text| Stat { metadata_id, number: None, text: Some(text) };
    Event {
        metadata_id,
        offset_ps: Some(picoseconds(span.time.start - start)),
        duration_ps: picoseconds(span.duration()),
        stats: vec![
            text(1, span.source.to_string()),
            number(2, span.bytes),
            number(3, span.multiply_adds.saturating_mul(2)),
            text(4, span.name.clone()),
        ],
    }
}
