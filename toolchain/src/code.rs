//! The stable names of everything that can go wrong. The doc comment of each is also what
//! `minxla explain` prints and what `docs/codes.md` holds: a summary, an empty line, and the rest.

use std::fmt;

macro_rules! codes {
    ($($(#[doc = $line:literal])+ $variant:ident = $name:literal,)*) => {
        /// The kind of a [`Diagnostic`](crate::Diagnostic). A code never changes its meaning.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[doc = $line])+ $variant,)*
        }

        impl Code {
            /// Every code, grouped by subject.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that messages show, such as `driver-stub`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What it means, what minxla does about it, and what the user can do, in Markdown.
            #[doc(hidden)]
            pub fn explanation(self) -> String {
                let lines: &[&str] = match self {
                    $(Self::$variant => &[$($line),+],)*
                };
                lines.iter().map(|line| line.trim_start()).collect::<Vec<_>>().join("\n")
            }
        }
    };
}

codes! {
    /// A setting is misspelt, or points at nothing usable.
    ///
    /// minxla never ignores such a `MINXLA_*` variable or builder option, even with the
    /// device `auto`. Correct the setting that the message names, or unset it to let minxla
    /// search.
    SettingInvalid = "setting-invalid",
    /// An input file could not be read.
    ///
    /// The message has the path and the system's reason. The `ptx` of a `launch.json` is
    /// relative to that file, and other paths are relative to the working directory.
    FileUnreadable = "file-unreadable",
    /// An input file does not hold what it should.
    ///
    /// It may be of another format, or cut short by a failed download. The message says what
    /// was expected, and where.
    FileInvalid = "file-invalid",
    /// A file could not be written or removed.
    ///
    /// Check that its folder exists, is yours and has room. A file that was there already is
    /// replaced only by a whole new one, so it is unharmed.
    FileUnwritable = "file-unwritable",
    /// The disk cache cannot be written.
    ///
    /// Its folder is read-only, full, or owned by another user, who could plant machine code
    /// in it. Results are unaffected, but each process assembles its kernels again. Set
    /// `MINXLA_CACHE_DIR` to a folder of your own, or to `off`.
    CacheUnusable = "cache-unusable",

    /// A StableHLO program is malformed.
    ///
    /// The message has the line and the column, or for bytecode the byte or the Python line. The
    /// program may be cut short, or may have been edited so that a declared type no longer follows
    /// from the operands.
    ProgramInvalid = "program-invalid",
    /// A StableHLO program uses something that minxla lacks.
    ///
    /// Every operation that is missing is listed at once, with its first use. The manual's page
    /// on StableHLO lists the operations and types that minxla reads.
    ProgramUnsupported = "program-unsupported",
    /// An operation got shapes or types that it cannot take.
    ///
    /// Arrays are lazy, so the mistake comes out when a result is read. The message names the
    /// operation, its operands and the line that made the call.
    InvalidOperation = "invalid-operation",
    /// A program called back to its host, and that failed.
    ///
    /// Under JAX, the message has the exception that the Python function raised, and the rest of
    /// the program did not run. A callback is a function of the process that lowered it, so a
    /// program that reaches one cannot run anywhere else.
    CallbackFailed = "callback-failed",
    /// A jitted function was traced and compiled again.
    ///
    /// This is a note. `jit` compiles once for each set of shapes, element types and settings in
    /// its argument, and the message says what differs from the nearest earlier call. If it
    /// recurs, pad inputs to a few fixed sizes. `MINXLA_LOG=debug` prints each as it happens.
    Recompiled = "recompiled",
    /// The device or the host has no room for an allocation.
    ///
    /// minxla takes GPU memory only as it needs it, and empties its pool of free blocks before it
    /// reports this. The figures show who holds the rest. If that is another program,
    /// `nvidia-smi` names it. JAX takes most of a GPU when it starts, unless
    /// `XLA_PYTHON_CLIENT_PREALLOCATE=false`. As a warning, it means that cuDNN had no room to
    /// start, and that the built-in kernels are used.
    OutOfMemory = "out-of-memory",
    /// A device disagrees with the reference evaluator.
    ///
    /// `minxla selftest` or `minxla doctor` computed something on both and got two answers. Run
    /// it again with `MINXLA_PTXAS=off`, and with `MINXLA_TUNE=off`, to learn which piece is at
    /// fault. As a warning, it means that the autotuner found a built-in kernel to be wrong,
    /// most likely miscompiled, and uses another.
    WrongResult = "wrong-result",
    /// A bug in minxla.
    ///
    /// One of its own checks failed, and nothing is wrong with your machine. Please report the
    /// message with the program that led to it.
    Internal = "internal",
    /// The failure that was to be reduced does not happen, or does not depend on the program.
    ///
    /// `minxla reduce` first tries the program as it is, and then one with no operation. The
    /// evidence shows what happened. Check the code and the device, and pass the same `--input`
    /// and settings as when it failed. If even the empty program fails, run `minxla doctor`.
    ReduceNoFailure = "reduce-no-failure",
    /// The failure that was to be reduced comes and goes.
    ///
    /// It did not happen in every one of several identical trials, so one trial cannot judge a cut.
    /// Pass `--test` a script that tries often enough. `MINXLA_TUNE=deterministic` takes timing out
    /// of the choice of engines, and the device `sim` finds races.
    ReduceFlaky = "reduce-flaky",
    /// The reducer was interrupted.
    ///
    /// The output folder holds the smallest failing program so far, if there was one. To go on
    /// from there, give that folder to `minxla reduce` with another `--output`.
    ReduceInterrupted = "reduce-interrupted",

    /// A file has the name of one of NVIDIA's libraries, and cannot be loaded.
    ///
    /// It is empty, cut short, for another processor, or a link to nothing. minxla skips
    /// it. That is normal for the 32-bit copies that desktops have, and for the empty files
    /// that NVIDIA's container runtime leaves in an image. If no other copy works, reinstall
    /// its package.
    LibraryBroken = "library-broken",
    /// A library killed the process in which `minxla doctor` tried it.
    ///
    /// It would kill any other program that uses it too. The evidence has the library and its
    /// last output. Reinstall it, or steer minxla to another copy with `MINXLA_DRIVER` or
    /// `MINXLA_CUDNN`.
    LibraryCrashed = "library-crashed",
    /// A library gave no answer in time, to `minxla doctor` or as the GPU was opened.
    ///
    /// If it is the driver and `nvidia-smi` hangs too, the GPU has stopped responding: look for
    /// `Xid` in `dmesg`, and reboot. A slow file server, or many GPUs without persistence mode,
    /// may only need more time, and get three times `MINXLA_TIMEOUT` if that is set.
    LibraryHung = "library-hung",

    /// No NVIDIA driver library can be loaded.
    ///
    /// `libcuda.so.1` comes with the driver, and never with the CUDA toolkit, pip or conda.
    /// Under WSL2 it comes from the Windows driver. A container gets it from its host, when
    /// started with `--gpus all` and the `compute` capability. The fix in the message is the
    /// one for this machine. If the driver is in an unusual place, set `MINXLA_DRIVER`.
    DriverMissing = "driver-missing",
    /// A `libcuda` is the CUDA toolkit's link-time stub.
    ///
    /// The stub lets programs be linked on machines with no driver, and every function in it
    /// fails with error 34. It is usually reached through a `stubs` folder on
    /// `LD_LIBRARY_PATH`, or a link made to cure "cannot open libcuda.so.1". minxla uses a real
    /// driver if there is one, and still warns, because other programs may take the stub.
    DriverStub = "driver-stub",
    /// The driver predates CUDA 11.0, or lacks a function.
    ///
    /// minxla needs driver 450 or later. The driver is a package of its own: a newer CUDA
    /// toolkit does not help. `nvidia-smi` shows the release that is installed.
    DriverTooOld = "driver-too-old",
    /// The driver library and the kernel module are of different releases.
    ///
    /// Usually the driver was upgraded and the old module is still loaded, so reboot. Otherwise
    /// the library is a `compat` copy, which works only on data-centre GPUs. minxla prefers a
    /// copy that matches the module whenever it can find one.
    DriverMismatch = "driver-mismatch",
    /// A driver call failed for a reason that has no code of its own.
    ///
    /// The message has the call, the result as a number, and the driver's own name for it if it
    /// has one. `minxla doctor` may find the cause, and `dmesg` shows faults of the hardware as
    /// `Xid` lines.
    DriverError = "driver-error",
    /// The driver works, and the GPU asked for is not there.
    ///
    /// The machine may have none, a container may have been started without it, or the kernel
    /// module may not be loaded. The `N` of `cuda:N` counts from 0, among the GPUs that
    /// `CUDA_VISIBLE_DEVICES` shows.
    NoDevice = "no-device",
    /// `CUDA_VISIBLE_DEVICES` hides every GPU.
    ///
    /// An empty value hides them all, and the driver stops reading at the first entry that
    /// names no GPU, such as `-1` or one with quotation marks. Unset it, or list numbers or
    /// UUIDs from `nvidia-smi -L`. Schedulers empty it for a job that asked for no GPU.
    DevicesHidden = "devices-hidden",
    /// This user may not open the GPU's device nodes.
    ///
    /// Some systems give `/dev/nvidia*` to a group such as `video`, which you must join. If the
    /// mode allows everyone, then a control group forbids it: the job or the container was
    /// given no GPU.
    DevicePermission = "device-permission",
    /// The GPU is in exclusive mode, and another process has it.
    ///
    /// `auto` goes on to the next GPU. Otherwise wait for the process that `nvidia-smi` lists,
    /// or allow sharing with `sudo nvidia-smi --compute-mode=DEFAULT`.
    DeviceBusy = "device-busy",
    /// The driver cannot use the Multi-Process Service (MPS), through which processes share a GPU.
    ///
    /// It takes that way whenever the folder in `CUDA_MPS_PIPE_DIRECTORY`, by default `/tmp/nvidia-mps`,
    /// has a daemon's pipes, even stale ones. The daemon's log is `/var/log/nvidia-mps/control.log`.
    MpsFailed = "mps-failed",
    /// The GPUs are joined by NVSwitch, and Fabric Manager is not running.
    ///
    /// On such machines CUDA fails with error 802 until the service `nvidia-fabricmanager` has
    /// started, though `nvidia-smi` works. Its version must be exactly the driver's.
    FabricManagerMissing = "fabric-manager-missing",
    /// The driver fails to start with error 999, most often because of its `nvidia-uvm` module.
    ///
    /// That module can break in a suspend, or fail to load, while `nvidia-smi` still works.
    /// Close the programs that use the GPU, and
    /// `sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm`, or reboot.
    UvmBroken = "uvm-broken",
    /// The GPU is older than sm_60.
    ///
    /// minxla needs Pascal (the GTX 10 series) or later. `auto` goes on to the next GPU, and
    /// then to the CPU.
    GpuTooOld = "gpu-too-old",
    /// The GPU was used in a child of `fork`, after its parent had started CUDA.
    ///
    /// The driver's threads and mappings do not survive a fork, so minxla makes no call to it
    /// in the child. The parent is unaffected. Start the child as a new program, or fork before
    /// the first use of the GPU. Threads need no such care.
    ForkedProcess = "forked-process",
    /// A kernel faulted, and the GPU is lost to this process.
    ///
    /// The driver refuses all work after such a fault, so every later call repeats the first
    /// error. Launches are asynchronous: the faulty one is likely among the latest, which
    /// the message lists. On the device `sim`, the same program stops at the faulty PTX line
    /// and thread. If one of minxla's `wgmma` kernels may have been running, later processes do
    /// without them, with the warning `wgmma-failed`.
    DevicePoisoned = "device-poisoned",

    /// No ptxas was found.
    ///
    /// On a GPU this is only a note: the driver's JIT compiler assembles the kernels instead. It is
    /// an error for `minxla compile --emit cubin`, and for replaying a failure of ptxas. A ptxas
    /// can be newer than the driver, runs on all cores, and has its results kept in minxla's
    /// cache. It is one file, which pip's `nvidia-cuda-nvcc` packages have. The rest of the
    /// toolkit is not needed.
    PtxasMissing = "ptxas-missing",
    /// A ptxas exists and cannot be started.
    ///
    /// The message says why: a lost execute permission, a `noexec` mount, a missing interpreter
    /// or library, a broken link, or another processor. minxla uses the next copy, and then the
    /// driver's JIT.
    PtxasNotExecutable = "ptxas-not-executable",
    /// A ptxas predates the GPU, or the version of a kernel's PTX.
    ///
    /// minxla uses the best copy wherever it is, and otherwise the driver's JIT. The message
    /// says where the old one came from, since an IDE or a shell profile may be putting it
    /// first on `PATH`.
    PtxasTooOld = "ptxas-too-old",
    /// A ptxas has dropped the GPU, or is too new for the driver.
    ///
    /// CUDA 13 knows nothing below sm_75, and a driver loads no cubin from a later major
    /// release than its own. A later minor release is fine. minxla uses an older copy, and
    /// otherwise the driver's JIT.
    PtxasTooNew = "ptxas-too-new",
    /// A release of ptxas is known to miscompile.
    ///
    /// These are all before 11.1, 12.3.103, and from 12.0 up to 12.6.85 on sm_90 and later. The
    /// driver's JIT is the ptxas of the driver's release, and has the same faults. minxla
    /// prefers any clean assembler, and uses a suspect one only if it has no other, or if
    /// `MINXLA_PTXAS` names it.
    PtxasKnownBad = "ptxas-known-bad",
    /// ptxas did not finish in time, and was killed.
    ///
    /// That copy is not used again in this process. minxla uses the next, and then the driver's
    /// JIT. The kernel is saved for a bug report. `MINXLA_TIMEOUT` sets the seconds allowed for
    /// each kernel.
    PtxasTimeout = "ptxas-timeout",
    /// ptxas crashed, or wrote an incomplete cubin.
    ///
    /// Signal 9 usually means that the host ran out of memory, and signal 11 a bug in ptxas.
    /// minxla uses the next copy, and then the driver's JIT. The kernel is saved, and the
    /// evidence has a command that repeats the failure.
    PtxasCrashed = "ptxas-crashed",
    /// ptxas refused a kernel.
    ///
    /// Its log is in the evidence. minxla tries the next copy, and then the driver's JIT. If
    /// minxla wrote the kernel, please report it with the file that was saved.
    PtxasRejected = "ptxas-rejected",
    /// The driver refused a cubin that ptxas made.
    ///
    /// The two disagree about the GPU or the cubin's format (errors 200 and 209). minxla uses
    /// the next copy of ptxas, and then the driver's JIT.
    CubinRefused = "cubin-refused",
    /// A kernel's PTX is newer than the driver's JIT compiler.
    ///
    /// minxla writes no PTX that is newer than the driver, so for its kernels the JIT library is a
    /// leftover of an older driver. minxla then steps down to older instructions, one architecture
    /// at a time: from `wgmma` to `mma.sync`, and last to kernels without tensor cores. For a kernel
    /// of your own, lower its `.version`, or install a ptxas that knows it.
    PtxTooNew = "ptx-too-new",
    /// The driver's JIT compiler refused a kernel.
    ///
    /// Its log is in the evidence, with the line at fault. If minxla wrote the kernel, install
    /// a ptxas to get round it, and please report it.
    JitRejected = "jit-rejected",
    /// The driver did not finish loading a kernel in time.
    ///
    /// Its JIT compiler deadlocks now and then. It cannot be interrupted and may hold the
    /// driver's locks, so minxla abandons that thread and never calls the driver again in this
    /// process. The driver's exit handlers might wait too, so at exit the process skips every
    /// handler that was registered before this error. With a ptxas the JIT is not needed.
    /// `MINXLA_TIMEOUT` sets the seconds allowed for each kernel.
    JitTimeout = "jit-timeout",
    /// Neither ptxas nor the driver's JIT compiler is available.
    ///
    /// Either is enough. ptxas is in pip's `nvidia-cuda-nvcc` packages. The JIT compiler is the
    /// driver's `libnvidia-ptxjitcompiler.so.1`, which some distributions package apart and
    /// some containers are not given. `CUDA_DISABLE_PTX_JIT` turns it off.
    NoAssembler = "no-assembler",
    /// A module lacks the kernel asked for.
    ///
    /// Check the `entry` of a `launch.json` against the `.entry` names in its PTX. Otherwise an
    /// assembler dropped the kernel: every kernel is looked up when it is loaded, and the
    /// message has the assembler and its log. minxla tries the other assemblers first.
    KernelMissing = "kernel-missing",
    /// The GPU is an H100 or another sm_90, and the driver or ptxas is too old for `wgmma`.
    ///
    /// This is a note. Kernels with `wgmma` and tensor maps need a driver and an assembler for CUDA
    /// 12.0 or later. Contractions use `mma.sync` instead, which gives the same results, but cannot
    /// reach the full speed of these tensor cores.
    WgmmaUnavailable = "wgmma-unavailable",
    /// minxla's `wgmma` kernels have failed on this GPU, so contractions use `mma.sync`.
    ///
    /// One of them failed its self-check against the reference kernel, or the GPU faulted while one
    /// may have been running. A wrong result or a fault is remembered in the disk cache, for this GPU
    /// model, driver, assembler and release of minxla, and `minxla cache clear` forgets it. To do
    /// without `wgmma` and without this warning, set `MINXLA_TUNE_DENY=builtin:wgmma`. Please report
    /// it, with the output of `minxla doctor`.
    WgmmaFailed = "wgmma-failed",

    /// No cuDNN was found.
    ///
    /// This is only a note: convolutions use the built-in kernels. With cuDNN 8.9 or 9, its
    /// engines are timed against those. It is looked for at the first convolution, and never
    /// otherwise.
    CudnnMissing = "cudnn-missing",
    /// A library that cuDNN needs is missing or cannot be loaded.
    ///
    /// cuDNN opens its sub-libraries and cuBLASLt late, and aborts the process if one is
    /// absent, so minxla checks first. The message names the innermost missing file, which may
    /// be zlib, and its package. Meanwhile another cuDNN is used, or the built-in kernels.
    CudnnIncomplete = "cudnn-incomplete",
    /// The files of cuDNN or of cuBLAS come from two installations.
    ///
    /// Their parts work only with those of the same release. minxla loads one complete set by
    /// path, whatever `LD_LIBRARY_PATH` says, so either this set is incomplete, or
    /// the process has loaded part of another. The message names both places. Reinstall one of
    /// them.
    CudnnMixed = "cudnn-mixed",
    /// cuDNN is older than 8.9.
    ///
    /// minxla uses a newer copy if there is one, and otherwise the built-in kernels. Several
    /// major versions can be installed side by side.
    CudnnTooOld = "cudnn-too-old",
    /// cuDNN's major version is later than 9.
    ///
    /// A major version may change the interface, so minxla does not guess. It uses a cuDNN 8.9
    /// or 9 if there is one, and otherwise the built-in kernels.
    CudnnUnsupportedVersion = "cudnn-unsupported-version",
    /// A release of cuDNN is known to be faulty.
    ///
    /// 9.10.0 numbers some constants differently from every other release. minxla uses another
    /// copy if there is one, and otherwise the built-in kernels.
    CudnnKnownBad = "cudnn-known-bad",
    /// cuDNN was built for a CUDA major that the driver or the GPU cannot serve.
    ///
    /// Each cuDNN comes in a build for each major, such as `nvidia-cudnn-cu12` and
    /// `nvidia-cudnn-cu13`. One for an earlier major than the driver's is fine. minxla uses
    /// another copy if there is one, and otherwise the built-in kernels.
    CudnnWrongCuda = "cudnn-wrong-cuda",
    /// cuDNN does not support this GPU.
    ///
    /// 9.10 is the last release for GPUs below sm_75, and 9.7 is the first for sm_100 and
    /// later. minxla uses another copy if there is one, and otherwise the built-in kernels.
    CudnnGpuUnsupported = "cudnn-gpu-unsupported",
    /// cuDNN loads, and does not start on this GPU.
    ///
    /// The message has its status and, from cuDNN 9, its own explanation. cuDNN reports a lack of
    /// GPU memory in the same words, so with under 512 MiB free the code is `out-of-memory`
    /// instead. Convolutions use the built-in kernels.
    CudnnInitFailed = "cudnn-init-failed",
    /// No cuDNN engine could run a convolution.
    ///
    /// The built-in kernel is used, and results are right. The message has the first such
    /// convolution, and how many engines failed with each status. `MINXLA_CUDNN=off` saves the
    /// attempts.
    CudnnEnginesFailed = "cudnn-engines-failed",
    /// A cuDNN engine gives a wrong result, or writes outside its buffers.
    ///
    /// Each engine is checked on random data against the reference kernel before it is used, and
    /// this one failed. Results are right. `minxla tune` shows every engine's verdict, and
    /// `MINXLA_TUNE_DENY` keeps one from being tried at all.
    CudnnWrongResult = "cudnn-wrong-result",
    /// cuBLASLt does not start, or none of its algorithms could run a matrix product.
    ///
    /// The built-in kernel is used, and results are right. The message has the statuses.
    /// `MINXLA_TUNE_DENY=cublas` saves the attempts.
    CublasFailed = "cublas-failed",
    /// A cuBLASLt algorithm gives a wrong result, or writes outside its buffers.
    ///
    /// Each algorithm is checked on random data against the reference kernel before it is used,
    /// and this one failed. Results are right.
    CublasWrongResult = "cublas-wrong-result",
    /// A candidate crashed an earlier process, or faulted on the GPU, during its autotuning trial.
    ///
    /// That configuration is banned for that problem, GPU model and library version, and is still
    /// tried for all others. A process that is interrupted or killed bans nothing. A choice made
    /// under a ban is not stored or exported, so each process tunes that problem again.
    /// `minxla cache clear` lifts all bans. To do without the candidate for good, so that the choice
    /// is stored, name it in `MINXLA_TUNE_DENY`.
    TrialFatal = "trial-fatal",
    /// The file of exported choices has no usable entry for a problem, so it is being autotuned.
    ///
    /// This is a note. A choice holds for one fused computation, GPU model, library version and
    /// mode, while its winner is offered and not denied. The evidence has what was looked for,
    /// and what the file has for that computation. Results are right, and starting takes longer.
    TuningMissed = "tuning-missed",

    /// A program has collectives between GPUs, and no NCCL was found.
    ///
    /// Within one process they go through the host, which is right and slow. Between processes
    /// this is an error. A program for one device never needs NCCL. `pip install nvidia-nccl-cu12`
    /// installs it where minxla looks, and `MINXLA_NCCL` names a copy.
    NcclMissing = "nccl-missing",
    /// An NCCL does not suit the driver, the GPU, minxla or the other processes.
    ///
    /// minxla needs 2.14 or later, built for a CUDA major that the driver runs. All the processes
    /// of a job need the same version. A process that has imported PyTorch keeps PyTorch's copy.
    NcclMismatch = "nccl-mismatch",
    /// NCCL has no room in `/dev/shm`.
    ///
    /// Cards with no direct access to each other talk through shared memory, and Docker gives a
    /// container only 64 MB of it. Use `--shm-size=1g` or `--ipc=host`, or on Kubernetes mount an
    /// `emptyDir` of the medium `Memory` there. `NCCL_SHM_DISABLE=1` does without, more slowly.
    NcclSharedMemory = "nccl-shared-memory",
    /// NCCL's ranks cannot reach each other over the network.
    ///
    /// NCCL picks an interface by itself, and may take a container's bridge or a VPN. Name the right
    /// one in `NCCL_SOCKET_IFNAME`, which for one machine can be `lo`. It also needs all of the
    /// ephemeral TCP ports open between the machines.
    NcclNetwork = "nccl-network",
    /// A collective hangs or gives a wrong result, though every rank has started it.
    ///
    /// The cards claim direct access to each other, and that does not work. PCI Access Control
    /// Services and the IOMMU are the usual causes. Each new communicator is self-checked for this.
    /// If that fails, one process goes on through the host. `NCCL_P2P_DISABLE=1` is faster than that.
    NcclPeerAccess = "nccl-peer-access",
    /// Two ranks of a collective are on one card, which NCCL refuses.
    ///
    /// Each process opens every GPU that it sees. So on a machine with several processes, give each
    /// its own, by `local_device_ids` in `jax.distributed.initialize` or by `CUDA_VISIBLE_DEVICES`.
    NcclSharedGpu = "nccl-shared-gpu",
    /// NCCL has failed in a way that minxla does not know.
    ///
    /// The message has its status and its own account. `NCCL_DEBUG=INFO` has it say more, and
    /// `MINXLA_NCCL=off` lets one process do without it.
    NcclFailed = "nccl-failed",
    /// A rank has died, or has not come to a collective in time.
    ///
    /// The message has its number, and the cause is in the log of that process. The deadline is
    /// `MINXLA_PEER_TIMEOUT`, 300 seconds unless it is set. A collective that has been queued can
    /// only be aborted, so the process must then be started again to use its GPUs.
    RankLost = "rank-lost",
    /// Ranks are running programs with different collectives.
    ///
    /// Every process must call the same jitted functions in the same order, with equal shapes. Look
    /// for one under `if jax.process_index() == 0`, a last batch of another size, or a walk over a
    /// set. Within a program, ranks that share a collective must take the same branch around it.
    RankMismatch = "rank-mismatch",

    /// PTX text is malformed.
    ///
    /// The message has the line. minxla reads the signature of every kernel that it launches,
    /// and the simulator reads all of it, checking that registers are declared and have the
    /// right sizes.
    PtxInvalid = "ptx-invalid",
    /// PTX uses something that the simulator does not know.
    ///
    /// It refuses what it cannot model exactly, such as textures, indirect calls and
    /// `printf`. The kernel may be fine on the device `cuda`.
    PtxUnsupported = "ptx-unsupported",
    /// A launch does not fit its kernel or the device.
    ///
    /// The grid, the block or the shared memory is empty or over a limit, or the arguments do
    /// not match the kernel's parameters in number or size. The message has both sides.
    LaunchInvalid = "launch-invalid",
    /// A kernel accessed memory outside an allocation.
    ///
    /// The simulator names the PTX line and the thread. Check the kernel's bounds against the
    /// grid and the sizes of its buffers. A card may fault, or silently touch a neighbour.
    KernelOutOfBounds = "kernel-out-of-bounds",
    /// A kernel accessed memory at a misaligned address.
    ///
    /// An address must be a multiple of the size of the whole access, so 16 for a `.v4.f32`.
    /// The simulator names the PTX line and the thread. A card would fault.
    KernelMisaligned = "kernel-misaligned",
    /// Two accesses have no order between them.
    ///
    /// Put `bar.sync` between accesses to shared memory, or `bar.warp.sync` within a warp, whose
    /// lanes need not run in step. What a `cp.async`, a bulk copy or a `wgmma` uses may not be
    /// touched before its wait. The message says if a fence is missing, or an mbarrier misused.
    KernelRace = "kernel-race",
    /// A kernel read memory that nothing had written.
    ///
    /// Shared, local and fresh global memory hold anything on a card. The simulator names the
    /// PTX line and the thread of the read.
    KernelUninitialized = "kernel-uninitialized",
    /// Threads that must reach an instruction together did not.
    ///
    /// Some thread missed a barrier or left before it, or the member mask of a shuffle does not
    /// fit the lanes that take part. A card may hang, or give wrong results.
    KernelDivergent = "kernel-divergent",
    /// A kernel loops or waits without end.
    ///
    /// The simulator stops a warp that repeats a great many instructions, and a kernel whose
    /// warps all wait. Check the loop or the barrier's counts at the line named, and that no block
    /// waits for one outside its cluster, since clusters run in any order.
    KernelEndless = "kernel-endless",
    /// A kernel executed `trap`.
    ///
    /// Compilers emit it for failed assertions and for code that should not be reached. The
    /// simulator names the PTX line and the thread.
    KernelTrap = "kernel-trap",
}

impl Code {
    /// The code with this name.
    #[doc(hidden)]
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
