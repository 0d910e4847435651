//! A program that embeds minxla. It does what each argument names, in order, and panics at a wrong
//! number. It writes errors and warnings to standard error, and notes to standard output.

use minxla::tooling::{self, Loaded, Resident};
use minxla::{Array, Axis, Conv, DType, Device, Padding, Result, Severity, random};
use minxla_compiler::Literal;
use minxla_toolchain::cache::{Cache, Key};
use minxla_toolchain::{Environment, Settings};
use std::ffi::CString;
use std::process::ExitCode;
use std::sync::LazyLock;

static DEVICE: LazyLock<Result<Device>> = LazyLock::new(open);

fn open() -> Result<Device> {
    Device::open(&std::env::var("MINXLA_DEVICE").unwrap_or("cuda".into()))
}

fn device() -> Result<Device> {
    DEVICE.clone()
}

/// Small whole numbers, whose sums of products are exact.
fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|i| ((i * i + 3 * i + seed) % 7) as f32 - 3.0).collect()
}

/// What JAX gives for `jnp.trace(x @ x.T)` of a normal `x`.
fn dense() -> Result<()> {
    let x = random::normal(&random::key(0).to_device(&device()?), [100, 100]);
    assert!((x.matmul(&x.t()).trace().item::<f32>()? - 10240.82).abs() < 0.01);
    Ok(())
}

/// 3x3 with stride 2 and SAME padding, from 3 features to 64, on 64x64.
fn convolve() -> Result<()> {
    let (image, filter) = (numbers(64 * 64 * 3, 0), numbers(3 * 3 * 3 * 64, 1));
    let options = Conv::new().stride([2]).padding(Padding::Same);
    let input = Array::from_slice([1, 64, 64, 3], &image).to_device(&device()?);
    let got = input.conv(&Array::from_slice([3, 3, 3, 64], &filter), &options).to_vec::<f32>()?;
    let expected = (0..32 * 32 * 64).map(|i| {
        let terms = (0..27).filter_map(|tap| {
            let (y, x) = (i / 64 / 32 * 2 + tap / 9, i / 64 % 32 * 2 + tap / 3 % 3);
            (y < 64 && x < 64)
                .then(|| image[(y * 64 + x) * 3 + tap % 3] * filter[tap * 64 + i % 64])
        });
        terms.sum::<f32>()
    });
    assert!(got.into_iter().eq(expected));
    Ok(())
}

fn half_product() -> Result<()> {
    let x = Array::from_slice([32, 32], &[2f32; 1024]).astype(DType::F16).to_device(&device()?);
    assert_eq!(x.matmul(&x).astype(DType::F32).to_vec::<f32>()?, [128.0; 1024]);
    Ok(())
}

/// Makes `calls` calls of three products in a row, each of which rotates the columns by one. They are
/// large enough for `wgmma`. Every array is kept, so each call has other addresses.
fn rotations(calls: usize) -> Result<()> {
    const SIDE: usize = 256;
    let device = device()?;
    let matrix = |values: &[f32]| {
        let halves = Vec::from_iter(values.iter().copied().map(minxla::half::bf16::from_f32));
        Array::from_slice([SIDE, SIDE], &halves).to_device(&device)
    };
    let is_next = |at: usize| f32::from(at % SIDE == (at / SIDE + 1) % SIDE);
    let step = matrix(&Vec::from_iter((0..SIDE * SIDE).map(is_next)));
    let rotate = minxla::jit(|[x, step]: &[Array; 2]| x.matmul(step).matmul(step).matmul(step));

    let mut kept = Vec::new();
    for call in 0..calls {
        let mut values = numbers(SIDE * SIDE, call);
        let inputs = [matrix(&values), step.clone()];
        let result = rotate(&inputs);
        for row in values.chunks_mut(SIDE) {
            row.rotate_right(3);
        }
        let got = result.to_vec::<minxla::half::bf16>()?;
        assert!(got.into_iter().map(f32::from).eq(values));
        kept.push((inputs, result));
    }
    Ok(())
}

/// One kernel for each `count`.
fn total(count: usize) -> Result<()> {
    let values = numbers(count, 2);
    let got: f32 = Array::from_slice([count], &values).to_device(&device()?).sum_all().item()?;
    assert_eq!(got, values.iter().sum::<f32>());
    Ok(())
}

fn sum_of_inputs(count: usize) -> Result<()> {
    let device = device()?;
    let terms = (0..count).map(|i| Array::from_slice([2], &[i as f32, 1.0]).to_device(&device));
    let got = terms.reduce(|sum, term| sum + term).unwrap().to_vec::<f32>()?;
    assert_eq!(got, [(count * (count - 1) / 2) as f32, count as f32]);
    Ok(())
}

/// A convolution, a product and three more kernels, on arrays that hold only `value`.
fn network() -> impl Fn(&Device, usize) -> Result<([Array; 3], Array)> + Sync {
    let function = minxla::jit(|[x, w, m]: &[Array; 3]| {
        let y = x.conv(w, &Conv::new()).relu().reshape([16, 16]).matmul(m);
        y.cumsum(0).sort(1).t().cumsum(1).flatten(0).max([0])
    });
    move |device, value| {
        let full = |shape: &[usize], value: f32| {
            Array::from_slice(shape, &vec![value; shape.iter().product()]).to_device(device)
        };
        let inputs =
            [full(&[1, 6, 6, 8], value as f32), full(&[3, 3, 8, 16], 1.0), full(&[16, 16], 1.0)];
        let result = function(&inputs);
        assert_eq!(result.item::<f32>()?, (value * 72 * 16 * 136) as f32);
        Ok((inputs, result))
    }
}

/// Donates an array that is still held, and so is copied. It fills more than one pinned chunk.
fn donation(device: &Device) -> Result<()> {
    let ones = Array::from_slice([5 << 20], &vec![1u8; 5 << 20]);
    let first = Array::from_slice([1], &[7u8]);
    let (mut graph, inputs) =
        tooling::graph_of(&ones.dynamic_update_slice(&first, &Array::from(0), 0))?;
    graph.donated = vec![0];
    let upload = |it: &Literal| Resident::new(device, it.ty().clone(), it.bytes());
    let inputs = inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let outputs = Loaded::new(device, graph)?.run(inputs.clone(), &|| false)?;
    assert_eq!(outputs[0].download()?.bytes()[..2], [7, 1]);
    assert_eq!(inputs[0].download()?.bytes()[..2], [1, 1]);
    Ok(())
}

/// Opens a device, tunes, records graphs and updates them, and then lets go of everything.
fn life() -> Result<()> {
    let (device, network) = (open()?, network());
    // Each array is kept, so the next has another address.
    let results = (1..10).map(|value| network(&device, value)).collect::<Result<Vec<_>>>();
    let outcome = results.and_then(|_| donation(&device));
    device
        .findings()
        .iter()
        .filter(|it| it.severity() != Severity::Note)
        .for_each(|it| eprintln!("{it}"));
    outcome
}

/// They all start at once on a device that has compiled nothing, and share a function.
fn threads(count: usize) -> Result<()> {
    let (device, network, start) = (device()?, network(), std::sync::Barrier::new(count));
    let work = |number: usize| {
        start.wait();
        (0..6).try_for_each(|turn| {
            drop(network(&device, number * 6 + turn)?);
            total(10 + (number + turn) % 5)?;
            if turn == number % 6 {
                device.release_memory();
            }
            if turn == 3 { half_product() } else { Ok(()) }
        })
    };
    std::thread::scope(|scope| {
        let all = Vec::from_iter((0..count).map(|number| scope.spawn(move || work(number))));
        all.into_iter().try_for_each(|it| it.join().unwrap())
    })
}

/// Calls `f` three times on all devices, each with its own number and that number's double. Every device
/// should get the sums of those.
fn together(f: impl Fn(&Axis, &[Array; 2]) -> [Array; 2]) -> Result<()> {
    let name = std::env::var("MINXLA_DEVICE").unwrap_or("cuda".into());
    let devices = Device::builder().name(&name).open_all()?;
    let numbers = |rank| [rank, 2 * rank].map(|it| Array::from_slice([8], &[it as f32; 8]));
    let args = Vec::from_iter((0..devices.len()).map(numbers));
    let sum = (0..devices.len()).sum::<usize>() as f32;
    let mapped = minxla::pmap(&devices, f);
    let outcome = (0..3).try_for_each(|_| {
        mapped(&args)?.iter().try_for_each(|[a, b]| {
            assert_eq!([a.to_vec::<f32>()?, b.to_vec()?], [[sum; 8], [2.0 * sum; 8]]);
            Ok(())
        })
    });
    let findings = devices.iter().flat_map(Device::findings);
    findings.filter(|it| it.severity() == Severity::Warning).for_each(|it| eprintln!("{it}"));
    outcome
}

/// The same, where the second device does `other` in place of the sum.
fn astray(other: fn(&Axis, &Array) -> Array) -> Result<()> {
    together(|axis, both| {
        let stray = || both.each_ref().map(|x| other(axis, x));
        minxla::cond(&axis.index().equal(1), stray, || axis.sum(both))
    })
}

/// Does `action` in a child of `fork`, on the old device and on a new one, and drops an array
/// there.
fn fork(action: &str) -> Result<()> {
    let array = Array::from(1.0).to_device(&device()?);
    // SAFETY: no other thread is running, and the child leaves by `_exit`.
    unsafe {
        if libc::fork() == 0 {
            let outcomes = [act(action), open().map(drop)];
            outcomes
                .iter()
                .flat_map(|it| it.as_ref().err())
                .for_each(|it| eprintln!("child: {it}"));
            drop(array);
            libc::_exit(0);
        }
        let mut status = -1;
        libc::wait(&mut status);
        assert_eq!(status, 0);
    }
    Ok(())
}

/// Reads and writes large entries of the cache until it is killed, printing a dot for each hit.
fn hammer() -> Result<()> {
    let cache = Cache::new(&Settings::new(Environment::current())?);
    for turn in (0usize..).step_by(2 * std::process::id() as usize + 1) {
        let number = turn / 4 % 24;
        let (key, contents) =
            (Key::new("test", &[&[number as u8]]), vec![number as u8; 20_000 * (number + 1)]);
        match cache.get(key) {
            Some(found) if turn % 4 > 0 => {
                assert!(found == contents);
                println!(".");
            }
            _ => cache.put(key, &contents),
        }
        assert_eq!(cache.trouble(), None);
    }
    Ok(())
}

fn act(action: &str) -> Result<()> {
    match action.split_once('=').unwrap_or((action, "")) {
        ("open", _) => device().map(drop),
        ("dense", _) => dense(),
        ("convolve", _) => convolve(),
        ("half-product", _) => half_product(),
        ("rotations", calls) => rotations(calls.parse().unwrap()),
        ("release", _) => device().map(|device| device.release_memory()),
        ("total", count) => total(count.parse().unwrap()),
        ("sum-of-inputs", count) => sum_of_inputs(count.parse().unwrap()),
        ("sums", _) => together(|axis, both| axis.sum(both)),
        ("absent", _) => astray(|_, x| x.clone()),
        ("gathering", _) => astray(|axis, x| axis.gather(x).sum([0])),
        ("life", _) => life(),
        ("threads", count) => threads(count.parse().unwrap()),
        ("fork", action) => fork(action),
        ("export", _) => device().map(|device| print!("{}", device.export_tuning())),
        ("hammer", _) => hammer(),
        ("try", action) => {
            act(action).unwrap_or_else(|error| eprintln!("{error}"));
            Ok(())
        }
        ("thread", action) => {
            std::thread::scope(|scope| scope.spawn(|| act(action)).join().unwrap())
        }
        ("reshape", _) => {
            let double = minxla::jit(|x: &Array| x * 2);
            (1..3).try_for_each(|count| {
                double(&Array::zeros([count], DType::F32).to_device(&device()?)).shape().map(drop)
            })
        }
        ("mistake", _) => (Array::zeros([2], DType::F32) + Array::zeros([3], DType::F32))
            .to_vec::<f32>()
            .map(drop),
        ("load", path) => {
            // SAFETY: the tests name only libraries that are sound to load.
            let library =
                unsafe { libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_LAZY) };
            assert!(!library.is_null());
            Ok(())
        }
        ("signals-of-erlang", _) => {
            // SAFETY: neither installs a handler.
            unsafe {
                (
                    libc::signal(libc::SIGCHLD, libc::SIG_IGN),
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL),
                )
            };
            Ok(())
        }
        ("findings-unread", _) => std::process::exit(0),
        _ => panic!("{action}"),
    }
}

fn main() -> ExitCode {
    let outcome = std::env::args().skip(1).try_for_each(|action| act(&action));
    let opened = if std::env::args().any(|it| it == "life") { None } else { device().ok() };
    for finding in opened.iter().flat_map(Device::findings) {
        match finding.severity() {
            Severity::Note => println!("{finding}"),
            _ => eprintln!("{finding}"),
        }
    }
    outcome.map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
