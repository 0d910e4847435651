//! The thread that an id names. It admits the members of one communicator, and passes on their messages.

use crate::{INVALID_USAGE, SYSTEM_ERROR};
use minxla_standin_common::{Error, Result, lock};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Mutex;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub rank: usize,
    pub size: usize,
    pub card: (String, i32),
    pub version: i32,
}

/// A line of JSON. That of `Data` is followed by its bytes.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Hello(Hello),
    /// All the members have come, and this is why they are refused, if they are.
    Verdict(Option<(u32, String)>),
    /// The peer is its target on the way to the hub, and its source on the way from there.
    Data {
        peer: usize,
        tag: String,
        bytes: usize,
    },
    Gone(usize),
}

pub fn send(mut socket: &TcpStream, message: &Message, payload: &[u8]) -> io::Result<()> {
    socket.write_all(&[&serde_json::to_vec(message)?[..], b"\n", payload].concat())
}

pub fn receive(socket: &mut BufReader<TcpStream>) -> io::Result<(Message, Vec<u8>)> {
    let mut line = String::new();
    socket.read_line(&mut line)?;
    let message = serde_json::from_str(&line)?;
    let mut payload = vec![0; if let Message::Data { bytes, .. } = message { bytes } else { 0 }];
    socket.read_exact(&mut payload).map(|()| (message, payload))
}

/// Starts one, and returns its port.
pub fn start() -> Result<u16> {
    let failure = |why| Error::new(SYSTEM_ERROR, why);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failure)?;
    let port = listener.local_addr().map_err(failure)?.port();
    std::thread::spawn(move || serve(&listener));
    Ok(port)
}

fn serve(listener: &TcpListener) -> io::Result<()> {
    let mut members = Vec::<(Hello, BufReader<TcpStream>)>::new();
    while members.first().is_none_or(|(first, _)| members.len() < first.size) {
        let mut socket = BufReader::new(listener.accept()?.0);
        socket.get_ref().set_nodelay(true)?;
        if let (Message::Hello(hello), _) = receive(&mut socket)? {
            members.push((hello, socket));
        }
    }
    members.sort_by_key(|(hello, _)| hello.rank);
    let (hellos, readers): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let writers = readers.iter().map(|it| it.get_ref().try_clone().map(Mutex::new));
    let writers = &writers.collect::<io::Result<Vec<_>>>()?;
    // A member that has gone needs no news.
    let tell = |rank: usize, message: &Message, payload: &[u8]| {
        drop(send(&lock(&writers[rank]), message, payload))
    };
    let tell_all = |message| (0..writers.len()).for_each(|rank| tell(rank, &message, &[]));

    tell_all(Message::Verdict(objection(&hellos).map(|why| (INVALID_USAGE, why))));
    std::thread::scope(|scope| {
        for (rank, mut reader) in readers.into_iter().enumerate() {
            scope.spawn(move || {
                while let Ok((Message::Data { peer, tag, bytes }, payload)) = receive(&mut reader) {
                    tell(peer, &Message::Data { peer: rank, tag, bytes }, &payload);
                }
                tell_all(Message::Gone(rank));
            });
        }
    });
    Ok(())
}

/// What is wrong with some members, in NCCL's words where it has any.
fn objection(members: &[Hello]) -> Option<String> {
    members.iter().enumerate().find_map(|(rank, member)| {
        if (member.rank, member.size) != (rank, members.len()) {
            return Some(
                "the ranks are not numbered from 0, or disagree on how many they are".into(),
            );
        }
        if member.version != members[0].version {
            return Some(format!("Mismatched NCCL version detected : rank {rank}"));
        }
        let other = members[..rank].iter().position(|other| other.card == member.card)?;
        Some(format!("Duplicate GPU detected : rank {other} and rank {rank}"))
    })
}
