//! Code as a user of a release may have written it, and a checkpoint that one saved. To change what
//! is here is to break programs: see docs/stability.md.

use minxla::index::{Ellipsis, Index, NewAxis, Step};
use minxla::io::{Checkpoint, Layout};
use minxla::nn::{AdamW, BatchNorm, Convolution, Dense, Embedding, LayerNorm, RmsNorm, Sgd};
use minxla::nn::{Attention, Quantisation, Rotary, Weight};
use minxla::random::Sampling;
use minxla::stablehlo::{self, Program};
use minxla::{
    Array, Code, Conv, DType, Device, DeviceBuilder, Diagnostic, Element, MemoryUsage, Operand,
    Padding, Precision, Profile, Result, Severity, Tree, Tuning, cond, grad, half, io, jit, jvp,
    ndarray, nn, random, scan, stop_gradient, tree, value_and_grad, vjp, vmap, while_loop,
};
use minxla::{Axis, Interpolation, PtxKernel, fft, linalg, num_complex};
use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Compiles only while each item of `$home` can be used as the type that it is listed with.
macro_rules! signatures {
    ($home:ident; $($($name:ident)+: $ty:ty;)*) => {$($(
        #[allow(clippy::type_complexity)]
        const _: $ty = $home::$name;
    )+)*};
}

type A = &'static Array;
type Sizes = &'static [usize];
type Axes = &'static [isize];
type File = &'static Path;

signatures! { Array;
    sign abs floor ceil round sqrt rsqrt exp expm1 log log1p tanh sin cos tan asin acos atan sinh
    cosh asinh acosh atanh exp2 log2 erf sigmoid is_finite is_nan square relu zeros_like ones_like
    log10 real imag conj angle sum_all mean_all trace t: fn(A) -> Array;
    equal not_equal less less_equal greater greater_equal maximum minimum pow atan2 floor_divide
    complex matmul: fn(A, A) -> Array;
    clip select: fn(A, f64, i64) -> Array;
    sort argsort argmax argmin cumsum cumprod softmax log_softmax expand_dims squeeze flatten tril
    triu: fn(A, isize) -> Array;
    sum mean var std prod any all max min logsumexp transpose flip: fn(A, Axes) -> Array;
    reshape broadcast_to: fn(A, Sizes) -> Array;
    astype: fn(A, DType) -> Array;
    matmul_with: fn(A, A, Precision) -> Array;
    conv: fn(A, A, &Conv) -> Array;
    max_pool avg_pool: fn(A, Sizes, Sizes, Padding) -> Array;
    full: fn(Sizes, half::bf16) -> Array;
    zeros ones: fn(Sizes, DType) -> Array;
    arange eye: fn(usize, DType) -> Array;
    linspace: fn(f64, f64, usize, DType) -> Array;
    einsum: fn(&str, &[A]) -> Array;
    from_slice: fn(Sizes, &[half::f16]) -> Array;
    from: fn(ndarray::Array2<u8>) -> Array;
    to_device: fn(A, &Device) -> Array;
    to_vec: fn(A) -> Result<Vec<i64>>;
    to_ndarray: fn(A) -> Result<ndarray::ArrayD<f64>>;
    item: fn(A) -> Result<bool>;
    shape: fn(A) -> Result<Sizes>;
    dtype: fn(A) -> Result<DType>;
    get: fn(A, (Ellipsis, NewAxis, Step<Range<isize>>, isize)) -> Array;
    set add_at: fn(A, A, f64) -> Array;
    take take_along_axis: fn(A, A, isize) -> Array;
    dynamic_slice: fn(A, A, usize, isize) -> Array;
    dynamic_update_slice: fn(A, A, A, isize) -> Array;
    top_k: fn(A, usize) -> [Array; 2];
    move_axis: fn(A, isize, isize) -> Array;
    pad: fn(A, [(usize, usize); 1], f64) -> Array;
    pad_reflect: fn(A, [(usize, usize); 1]) -> Array;
    pad_to_bucket: fn(A, isize, f64) -> Array;
    resize: fn(A, Sizes, Interpolation) -> Array;
    slice: fn(A, Range<usize>, isize) -> Array;
    split: fn(A, isize) -> [Array; 3];
    stack concatenate: fn(&[A], isize) -> Array;
    stack concatenate: fn(&[Array], isize) -> Array;
    device_address: fn(A) -> Result<u64>;
    from_device_address: unsafe fn(&Device, u64, Sizes, DType, ()) -> Array;
}

signatures! { Conv;
    new default: fn() -> Conv;
    stride dilation: fn(Conv, [usize; 2]) -> Conv;
    padding: fn(Conv, Padding) -> Conv;
    transposed: fn(Conv) -> Conv;
    output_padding: fn(Conv, [usize; 2]) -> Conv;
    groups: fn(Conv, usize) -> Conv;
    precision: fn(Conv, Precision) -> Conv;
}

signatures! { random;
    key: fn(u64) -> Array;
    split: fn(A) -> [Array; 2];
    keys permutation: fn(A, usize) -> Array;
    fold_in categorical: fn(A, A) -> Array;
    bits uniform normal: fn(A, Sizes) -> Array;
    truncated_normal: fn(A, Sizes, Range<f32>) -> Array;
    bernoulli: fn(A, Sizes, f64) -> Array;
    randint: fn(A, Sizes, Range<i32>) -> Array;
    sample: fn(A, A, Sampling) -> Array;
}

signatures! { Sampling;
    with_temperature: fn(f64) -> Sampling;
    top_k: fn(Sampling, usize) -> Sampling;
    top_p: fn(Sampling, f64) -> Sampling;
}

signatures! { fft;
    fft ifft fft2 ifft2 rfft: fn(A) -> Array;
    fftn ifftn rfftn fftshift ifftshift: fn(A, Axes) -> Array;
    irfft: fn(A, usize) -> Array;
    irfftn: fn(A, Axes, usize) -> Array;
    fftfreq rfftfreq: fn(usize, f64) -> Array;
}

signatures! { linalg;
    cholesky eigvalsh svdvals inv det pinv matrix_rank: fn(A) -> Array;
    qr eigh slogdet: fn(A) -> (Array, Array);
    svd: fn(A) -> (Array, Array, Array);
    solve lstsq: fn(A, A) -> Array;
    solve_triangular: fn(A, A, bool) -> Array;
    norm: fn(A, Axes) -> Array;
}

type Attend = Attention<'static>;

signatures! { Attend;
    new: fn() -> Attend;
    mask bias: fn(Attend, A) -> Attend;
    scale: fn(Attend, f64) -> Attend;
    precision: fn(Attend, Precision) -> Attend;
    apply: fn(Attend, A, A, A) -> Array;
}

signatures! { Rotary; new: fn(usize, f32) -> Rotary; apply: fn(&Rotary, A, A) -> Array; }

signatures! { Weight;
    new: fn(Array) -> Weight;
    from_codes: fn(Array, Array) -> Weight;
    quantise: fn(&Weight, Quantisation) -> Result<Weight>;
    to_array: fn(&Weight) -> Array;
    shape: fn(&Weight) -> Result<[usize; 2]>;
}

signatures! { Dense; from_weights: fn(Weight, Option<Array>) -> Dense<Weight>; }
signatures! { Embedding; from_weights: fn(Weight) -> Embedding<Weight>; }
signatures! { Convolution; from_weights: fn(Array, Option<Array>, Conv) -> Convolution; }
signatures! { LayerNorm; from_weights: fn(Array, Option<Array>, f64) -> LayerNorm; }
signatures! { RmsNorm; from_weights: fn(Array, f64) -> RmsNorm; }
signatures! { BatchNorm; from_weights: fn(Array, Option<Array>, [Array; 2], f64) -> BatchNorm; }

type Name = &'static str;

signatures! { Checkpoint;
    open: fn(File) -> Result<Checkpoint>;
    from_bytes: fn(Vec<u8>) -> Result<Checkpoint>;
    cast: fn(Checkpoint, DType) -> Checkpoint;
    quantise: fn(Checkpoint, Quantisation) -> Checkpoint;
    to_device: fn(Checkpoint, &Device) -> Checkpoint;
    at: fn(&Checkpoint, Name) -> Checkpoint;
    rename: fn(Checkpoint, fn(&str) -> String) -> Result<Checkpoint>;
    contains: fn(&Checkpoint, Name) -> bool;
    array: fn(&Checkpoint, Name) -> Result<Array>;
    dense: fn(&Checkpoint, Name) -> Result<Dense<Weight>>;
    embedding: fn(&Checkpoint, Name) -> Result<Embedding<Weight>>;
    convolution: fn(&Checkpoint, Name, Conv) -> Result<Convolution>;
    layer_norm: fn(&Checkpoint, Name, f64) -> Result<LayerNorm>;
    rms_norm: fn(&Checkpoint, Name, f64) -> Result<RmsNorm>;
    batch_norm: fn(&Checkpoint, Name, f64) -> Result<BatchNorm>;
    restore: fn(&Checkpoint, A, Layout) -> Result<Array>;
}

signatures! { PtxKernel;
    new: fn(String, Name) -> PtxKernel;
    grid block: fn(PtxKernel, [u32; 3]) -> PtxKernel;
    shared_bytes: fn(PtxKernel, u32) -> PtxKernel;
    call: fn(&PtxKernel, A, fn(&Array) -> Array) -> Array;
}

signatures! { Axis;
    size: fn(&Axis) -> usize;
    index: fn(&Axis) -> Array;
    sum mean gather: fn(&Axis, A) -> Array;
}

signatures! { minxla; bucket: fn(usize) -> usize; }

signatures! { nn;
    gelu gelu_tanh silu softplus: fn(A) -> Array;
    cross_entropy binary_cross_entropy squared_error: fn(A, A) -> Array;
    dropout: fn(A, A, f64) -> Array;
    one_hot: fn(A, usize) -> Array;
    causal_mask: fn(usize) -> Array;
    attention: fn(A, A, A, Option<A>) -> Array;
    attention_with_bias: fn(A, A, A, A, Option<A>) -> Array;
}

signatures! { tree;
    map: fn(A, fn(&Array) -> Array) -> Array;
    map_with_path: fn(A, fn(&str, &Array) -> Array) -> Array;
    zip_map: fn(A, A, fn(&Array, &Array) -> Array) -> Array;
    arrays: fn(&Option<Array>) -> Vec<Array>;
    to_device: fn(A, &Device) -> Array;
    eval: fn(&Vec<Array>) -> Result<()>;
}

signatures! { io;
    save save_npy: fn(File, A) -> Result<()>;
    load: fn(File) -> Result<BTreeMap<String, Array>>;
    restore: fn(File, A) -> Result<Array>;
    load_npy: fn(File) -> Result<Array>;
}

signatures! { stablehlo; export: fn(fn(&Array) -> Array, A) -> Result<String>; }

signatures! { Program;
    parse: fn(String, Precision) -> Result<Program>;
    load: fn(File, Precision) -> Result<Program>;
    specialise: fn(String, Precision, &[Array]) -> Result<Program>;
    parameters: fn(&Program) -> Vec<(&[usize], DType)>;
    parameter_names: fn(&Program) -> Vec<Option<&str>>;
    call: fn(&Program, &[Array]) -> Vec<Array>;
}

signatures! { Device;
    open: fn(&str) -> Result<Device>;
    builder: fn() -> DeviceBuilder;
    global: fn() -> Result<Device>;
    findings: fn(&Device) -> Vec<Diagnostic>;
    export_tuning: fn(&Device) -> String;
    memory: fn(&Device) -> MemoryUsage;
    release_memory: fn(&Device);
    synchronize: fn(&Device) -> Result<()>;
    profile: fn(&Device, fn() -> u8) -> (u8, Profile);
}

signatures! { Profile;
    chrome_trace: fn(&Profile) -> String;
}

signatures! { DeviceBuilder;
    name: fn(DeviceBuilder, &str) -> DeviceBuilder;
    memory_limit threads count: fn(DeviceBuilder, usize) -> DeviceBuilder;
    driver ptxas cudnn nccl cache_dir tuning_file dump: fn(DeviceBuilder, File) -> DeviceBuilder;
    cuda_roots: fn(DeviceBuilder, Vec<PathBuf>) -> DeviceBuilder;
    cache_size: fn(DeviceBuilder, u64) -> DeviceBuilder;
    timeout tuning_budget peer_timeout: fn(DeviceBuilder, Duration) -> DeviceBuilder;
    tuning: fn(DeviceBuilder, Tuning) -> DeviceBuilder;
    tuning_deny: fn(DeviceBuilder, Vec<String>) -> DeviceBuilder;
    opt_level: fn(DeviceBuilder, u8) -> DeviceBuilder;
    fusion dump_data quiet: fn(DeviceBuilder, bool) -> DeviceBuilder;
    stream: unsafe fn(DeviceBuilder, *mut std::ffi::c_void) -> DeviceBuilder;
    gpus: fn(DeviceBuilder, [u32; 2]) -> DeviceBuilder;
    open: fn(DeviceBuilder) -> Result<Device>;
    open_all: fn(DeviceBuilder) -> Result<Vec<Device>>;
}

signatures! { Diagnostic;
    code: fn(&Diagnostic) -> Code;
    severity: fn(&Diagnostic) -> Severity;
    message: fn(&Diagnostic) -> &str;
    evidence: fn(&Diagnostic) -> &[String];
    fix: fn(&Diagnostic) -> Option<&str>;
}

signatures! { DType;
    Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16 F32 F64 C64 C128 I2 I4 U2 U4 F8E4M3Fn F8E5M2 F8E4M3
    F8E3M4 F8E4M3Fnuz F8E5M2Fnuz F8E4M3B11Fnuz F8E8M0Fnu F6E2M3Fn F6E3M2Fn F4E2M1Fn: DType;
    bytes: fn(DType) -> usize;
    is_float is_integer: fn(DType) -> bool;
}

signatures! { Padding; Valid Same: Padding; Explicit: fn(Vec<(usize, usize)>) -> Padding; }
signatures! { Precision; Full Tf32: Precision; }
signatures! { Interpolation; Nearest Linear Cubic: Interpolation; }
signatures! { Layout; OutputsFirst OutputsLast: Layout; }
signatures! { Quantisation; Int8 Int4: Quantisation; }
signatures! { Severity; Note Warning Error: Severity; }
signatures! { Tuning; On Deterministic Off: Tuning; }

signatures! { Code;
    SettingInvalid FileUnreadable FileInvalid FileUnwritable CacheUnusable ProgramInvalid
    ProgramUnsupported InvalidOperation Recompiled OutOfMemory WrongResult Internal
    ReduceNoFailure ReduceFlaky ReduceInterrupted LibraryBroken LibraryCrashed LibraryHung
    DriverMissing DriverStub DriverTooOld DriverMismatch DriverError NoDevice DevicesHidden
    DevicePermission DeviceBusy FabricManagerMissing UvmBroken GpuTooOld ForkedProcess
    DevicePoisoned PtxasMissing PtxasNotExecutable PtxasTooOld PtxasTooNew PtxasKnownBad
    PtxasTimeout PtxasCrashed PtxasRejected CubinRefused PtxTooNew JitRejected JitTimeout
    NoAssembler KernelMissing CudnnMissing CudnnIncomplete CudnnMixed CudnnTooOld
    CudnnUnsupportedVersion CudnnKnownBad CudnnWrongCuda CudnnGpuUnsupported CudnnInitFailed
    CudnnEnginesFailed CudnnWrongResult CublasFailed CublasWrongResult TrialFatal TuningMissed
    PtxInvalid PtxUnsupported LaunchInvalid KernelOutOfBounds KernelMisaligned KernelRace
    KernelUninitialized KernelDivergent KernelEndless KernelTrap CallbackFailed MpsFailed
    NcclMissing NcclMismatch NcclSharedMemory NcclNetwork NcclPeerAccess NcclSharedGpu NcclFailed
    RankLost RankMismatch: Code;
    name: fn(Code) -> &'static str;
}

const fn shared<T: Send + Sync + std::fmt::Debug>() {}
const _: () = shared::<(Array, Conv, Device, Diagnostic, MemoryUsage, AdamW<Network>)>();

/// Compiles only while each type has the bound that it is listed under.
macro_rules! bounds {
    ($($bound:path: $($ty:ty),+;)*) => {$(const _: () = {
        const fn has<T: $bound>() {}
        $(has::<$ty>();)+
    };)*};
}

type Ranges<T> = (T, Range<T>, RangeFrom<T>, RangeTo<T>, RangeInclusive<T>, Step<Range<T>>);

bounds! {
    Element: bool, i8, i16, i32, i64, u8, u16, u32, u64, half::f16, half::bf16, f32, f64,
        num_complex::Complex32, num_complex::Complex64;
    Operand: Array, A, f32, f64, i32, i64, u32, u64, usize;
    Index: Ranges<i32>, Ranges<i64>, Ranges<isize>, Ranges<usize>, (Array, A),
        (RangeFull, Step<RangeFull>, i32), (i32, i32, i32, i32, i32);
    Tree: (), (Array,), Box<Array>, [Array; 2], HashMap<u8, Array>, ((), (), (), ()),
        ((), (), (), (), ()), ((), (), (), (), (), ());
    Send: DeviceBuilder, Program;
    Sync: DeviceBuilder, Program;
    std::fmt::Display: Array, Device, Profile;
    std::error::Error: Diagnostic;
}

/// Compiles only while each of these fields can be written, and has that type.
macro_rules! fields {
    ($($home:ty { $($($name:ident)+: $ty:ty),+ })*) => {$($($(
        const _: fn(&mut $home) -> &mut $ty = |it| &mut it.$name;
    )+)+)*};
}

fields! {
    Dense { weight: Array, bias: Option<Array>, precision: Precision }
    Rotary { frequencies: Vec<f32>, is_interleaved: bool }
    Convolution { weight: Array, bias: Option<Array>, options: Conv }
    Embedding { weight: Array }
    LayerNorm { weight: Array, bias: Option<Array>, epsilon: f64 }
    RmsNorm { weight: Array, epsilon: f64 }
    BatchNorm { weight running_mean running_var: Array, bias: Option<Array>, epsilon: f64 }
    Sgd<Array> { rate: Array }
    AdamW<Array> { rate steps: Array }
}

/// These return closures, which have no type to list.
#[test]
fn transforms_that_return_a_result() -> Result<()> {
    let mut total = minxla::checkpoint(Array::square)(&Array::from(1f32));
    minxla::jit_mut(|total: &mut Array, x: &Array| *total = &*total + x)(
        &mut total,
        &Array::from(2f32),
    )?;
    let alone = minxla::pmap(&[Device::open("cpu")?], |axis: &Axis, x: &Array| axis.sum(x));
    assert_eq!(alone(&[total])?[0].item::<f32>()?, 3.0);
    Ok(())
}

#[test]
fn names_as_they_print() {
    let names = format!("{} {} {} {}", DType::Bf16, DType::Bool, Code::NoDevice, Severity::Warning);
    assert_eq!(names, "bf16 bool no-device warning");
}

struct Wrapper<T> {
    inner: T,
}

tree!(Wrapper<T> { inner });

struct Scaled(Array, f64);

impl Tree for Scaled {
    fn walk(&self, walker: &mut tree::Walker) -> Self {
        Self(walker.field("values", &self.0), walker.setting("scale", &self.1))
    }
}

#[test]
fn trees_of_ones_own() -> Result<()> {
    let apply = jit(|it: &Wrapper<Scaled>| &it.inner.0 * it.inner.1);
    let _: &(dyn Send + Sync) = &apply;
    let [a, b] = [2.0, 3.0].map(|scale| Wrapper { inner: Scaled(5f32.into(), scale) });
    assert_eq!([apply(&a).item::<f32>()?, apply(&b).item()?], [10.0, 15.0]);
    tree::map_with_path(&a, |path, array| {
        assert_eq!(path, "inner.values");
        array.clone()
    });
    // An optimiser goes on when a setting of its weights changes.
    let (next, _) = Sgd::new(&a, 0.5).update(&b, &b);
    assert_eq!((next.inner.0.item::<f32>()?, next.inner.1), (2.5, 3.0));
    Ok(())
}

#[test]
fn operators_and_transforms() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let device = Device::builder().name("cpu").memory_limit(1 << 20).open()?;
    let (x, n) = (Array::from(3.0f32).to_device(&device), Array::from(6).to_device(&device));
    let cube = |x: &Array| x * x * x;
    let (_, pull) = vjp(cube, &x);
    let (last, all) = scan(|sum: &Array, x: &Array| (sum + x, sum.clone()), &x, &x.reshape([1]));
    let results = [
        (1.0 + &x - 2) * -&x / 4.0 % 2,
        ((&n << 2 >> 1 & 14 | 1) ^ !&n).astype(DType::F32),
        jit(grad(cube))(&x),
        value_and_grad(|x: &Array| x * stop_gradient(x))(&x).1,
        jvp(cube, &x, &x).1,
        pull(&x),
        vmap(cube)(&x.reshape([1])).get(0),
        last + all.get(-1),
        cond(&x.less(0), || -&x, || x.clone()),
        while_loop(|x: &Array| x.less(20), |x| x * 2, &x),
    ];
    let results = results.iter().map(Array::item).collect::<Result<Vec<f32>>>()?;
    assert_eq!(results, [0.5, -12.0, 27.0, 3.0, 81.0, 81.0, 27.0, 9.0, 3.0, 24.0]);

    let MemoryUsage { in_use, idle, peak, limit, .. } = device.memory();
    assert!(in_use <= peak && Some(in_use + idle) <= limit);
    Ok(())
}

#[derive(Clone, Debug)]
struct Network {
    embedding: Embedding,
    convolution: Convolution,
    norms: (BatchNorm, LayerNorm, Option<RmsNorm>),
    heads: BTreeMap<String, Vec<Dense>>,
    scale: f64,
}

tree!(Network { embedding, convolution, norms, heads; scale });

impl Network {
    fn new(key: &Array) -> Self {
        Self {
            embedding: Embedding::new(key, 3, 2),
            convolution: Convolution::new(key, 2, 3, [2], Conv::new()),
            norms: (BatchNorm::new(3, 1e-5), LayerNorm::new(3, 1e-5), Some(RmsNorm::new(3, 1e-5))),
            heads: [("main".into(), vec![Dense::new(key, 3, 1)])].into(),
            scale: 0.5,
        }
    }

    fn loss(&self) -> Array {
        let (batch, layer, rms) = &self.norms;
        let x = self.embedding.apply(&Array::from_slice([1, 3], &[2, 0, 1]));
        let x = self.convolution.apply(&x);
        let x = layer.apply(&(batch.apply(&x) + batch.train(&x, 0.9).0));
        let x = rms.iter().fold(x, |x, norm| norm.apply(&x));
        self.heads["main"][0].apply(&x).square().sum_all() * self.scale
    }
}

type Training = (Network, AdamW<Network>, Sgd<Network>);

fn start(seed: u64) -> Training {
    let network = Network::new(&random::key(seed));
    let adam = AdamW::new(&network, 0.01).betas(0.9, 0.99).epsilon(1e-3).weight_decay(0.1);
    let sgd = Sgd::new(&network, 0.01).momentum(0.9);
    (network, adam.weight_decay_by(|path, _| f64::from(path.ends_with("weight")) / 10.0), sgd)
}

fn step((network, adam, sgd): &Training) -> Training {
    let gradients = grad(Network::loss)(network);
    let (network, adam) = adam.update(network, &gradients);
    let (network, sgd) = sgd.update(&network, &gradients);
    (network, adam, sgd)
}

/// Holds `step(&start(1))`.
const CHECKPOINT: &str = "tests/library/checkpoint-1.safetensors";

fn numbers(tree: &impl Tree) -> Vec<f32> {
    tree::arrays(tree).iter().flat_map(|it| super::floats(&it.astype(DType::F32))).collect()
}

#[test]
fn a_stored_checkpoint_is_restored_whole_and_resumes() -> Result<()> {
    let restored = io::restore(CHECKPOINT, &start(2))?;
    assert_eq!(tree::arrays(&restored).len(), io::load(CHECKPOINT)?.len());
    let (resumed, unbroken) = (step(&restored), step(&step(&start(1))));
    assert_eq!(resumed.1.steps.item::<i32>()?, 2);
    for (resumed, unbroken) in numbers(&resumed).into_iter().zip(numbers(&unbroken)) {
        assert!((resumed - unbroken).abs() < 1e-4, "{resumed} is not {unbroken}");
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_a_later_format_is_refused() {
    let mut bytes = std::fs::read(CHECKPOINT).unwrap();
    let version = br#""minxla":"1"#;
    let at = bytes.windows(version.len()).position(|it| it == version).unwrap();
    bytes[at + version.len() - 1] = b'9';
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let refusal = io::load(&file).unwrap_err();
    assert!(refusal.to_string().contains("upgrade minxla"), "{refusal}");
}
