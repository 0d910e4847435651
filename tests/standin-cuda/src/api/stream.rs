//! Streams and events. Either may be destroyed with work pending, which still runs.

use super::{
    BOUNDARY, approach_gates, at_any_time, ending, give, in_context, waiting, with_healthy_context,
};
use crate::context::{Context, Event};
use crate::graph::Graph;
use crate::queue::{Stream, is_at_gate};
use crate::status::{Status, require};
use minxla_standin_common::{Error, Out};

const STREAM_NON_BLOCKING: u32 = 1;
const CAPTURE_RELAXED: u32 = 2;
const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<usize>, flags: u32) -> u32 {
    in_context("cuStreamCreate", format_args!("flags={flags}"), |context| {
        require(flags & !STREAM_NON_BLOCKING == 0, "a flag is unknown")?;
        let kind = if flags == 0 { Stream::Blocking } else { Stream::NonBlocking };
        give(stream, || Ok(context.streams.insert(kind)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: usize) -> u32 {
    ending("cuStreamDestroy_v2", format_args!("{stream:#x}"), |context| {
        context.captures.forbid_on(stream)?;
        context.streams.remove(stream).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    waiting("cuStreamSynchronize", format_args!("{stream:#x}"), |context| {
        let stream = context.stream(stream)?;
        context.queue.wait_for_stream(stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) -> u32 {
    in_context("cuStreamWaitEvent", format_args!("{stream:#x} event={event:#x}"), |context| {
        require(flags == 0, "a flag is unknown")?;
        let stream = context.stream(stream)?;
        let unrecorded = || Status::InvalidValue.violation("an unrecorded event orders nothing");
        let stamp = context.events.get(event)?.stamp.as_ref().ok_or_else(unrecorded)?;
        context.queue.hold_back(stream, stamp);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: usize, mode: u32) -> u32 {
    in_context("cuStreamBeginCapture_v2", format_args!("{stream:#x} mode={mode}"), |context| {
        require(mode <= CAPTURE_RELAXED, "the mode is unknown")?;
        if context.any_stream(stream)? == Stream::Legacy {
            return Err(
                Status::StreamCaptureUnsupported.violation("the legacy stream cannot capture")
            );
        }
        context.captures.begin(stream, mode == CAPTURE_RELAXED)
    })
}

/// As on a card, a capture ends even if this fails.
#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: usize, graph: Out<usize>) -> u32 {
    BOUNDARY.call("cuStreamEndCapture", format_args!("{stream:#x}"), |injected| {
        with_healthy_context(|context| {
            let nodes = context.captures.end(stream)?;
            injected?;
            let captured = |template| Graph { template, nodes, ..Graph::default() };
            give(graph, || Ok(context.graphs.insert(captured)))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> u32 {
    let query = |context: &mut Context| {
        let Event { stamp, was_queried, .. } = context.events.get(event)?;
        let Some(stamp) = stamp.as_ref().filter(|it| it.get().is_none()) else { return Ok(()) };
        if !std::mem::replace(was_queried, true) {
            return Err(Error::new(Status::NotReady, "the event has not been reached"));
        }
        context.queue.wait_for_stamp(stamp)
    };
    at_any_time("cuEventQuery", format_args!("{event:#x}"), || {
        with_healthy_context(query).inspect_err(|error| {
            if is_at_gate(error) {
                approach_gates();
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<usize>, flags: u32) -> u32 {
    in_context("cuEventCreate", format_args!("flags={flags}"), |context| {
        require(flags & !(EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING) == 0, "a flag is unknown")?;
        let timed = flags & EVENT_DISABLE_TIMING == 0;
        give(event, || {
            Ok(context.events.insert(|_| Event { timed, stamp: None, was_queried: false }))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: usize) -> u32 {
    ending("cuEventDestroy_v2", format_args!("{event:#x}"), |context| {
        context.events.remove(event).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> u32 {
    in_context("cuEventRecord", format_args!("{event:#x} stream={stream:#x}"), |context| {
        let stream = context.stream(stream)?;
        let event = context.events.get(event)?;
        event.stamp = Some(context.queue.record(stream));
        event.was_queried = false;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: usize) -> u32 {
    waiting("cuEventSynchronize", format_args!("{event:#x}"), |context| {
        let stamp = context.events.get(event)?.stamp.as_ref();
        stamp.map_or(Ok(()), |stamp| context.queue.wait_for_stamp(stamp))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: usize, end: usize) -> u32 {
    in_context("cuEventElapsedTime", format_args!("{start:#x} {end:#x}"), |context| {
        let mut seconds = |event| match context.events.get(event)? {
            Event { timed: true, stamp: Some(stamp), .. } => match stamp.get() {
                Some(time) => Ok(time.as_secs_f64()),
                None => Err(Error::new(Status::NotReady, "an event has not been reached")),
            },
            _ => Err(Status::InvalidHandle.violation("an event is unrecorded or has no timing")),
        };
        give(milliseconds, || Ok(((seconds(end)? - seconds(start)?) * 1e3) as f32))
    })
}
