//! The words of PTX that minxla knows, each with its spelling.

/// After a `;` may come one variant that holds a value, which parses and prints itself.
macro_rules! words {
    (
        $(#[$doc:meta])*
        $name:ident {
            $($variant:ident $text:literal)*
            $(; $(#[$family_doc:meta])* $family:ident($value:ty))?
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)*
            $($(#[$family_doc])* $family($value),)?
        }

        impl $name {
            /// The word spelt `text`.
            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)*
                    _ => None$(.or(<$value>::parse(text).map(Self::$family)))?,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $(Self::$variant => f.write_str($text),)*
                    $(Self::$family(value) => value.fmt(f),)?
                }
            }
        }
    };
}

words! {
    /// The first word of an instruction.
    Opcode {
        Add "add" Sub "sub" Mul "mul" Mad "mad" Fma "fma" Div "div" Rem "rem"
        Abs "abs" Neg "neg" Min "min" Max "max" Copysign "copysign"
        Rcp "rcp" Sqrt "sqrt" Rsqrt "rsqrt" Sin "sin" Cos "cos" Lg2 "lg2" Ex2 "ex2" Tanh "tanh"
        And "and" Or "or" Xor "xor" Not "not" Lop3 "lop3" Shl "shl" Shr "shr" Shf "shf"
        Popc "popc" Clz "clz" Brev "brev" Bfind "bfind" Bfe "bfe" Bfi "bfi" Prmt "prmt"
        Set "set" Setp "setp" Selp "selp" Mov "mov" Cvt "cvt" Cvta "cvta"
        Ld "ld" St "st" Atom "atom" Red "red" Cp "cp" Membar "membar"
        Shfl "shfl" Vote "vote" Redux "redux" Ldmatrix "ldmatrix" Mma "mma"
        Bra "bra" Bar "bar" Barrier "barrier" Ret "ret" Exit "exit" Trap "trap"
        Mbarrier "mbarrier" Fence "fence" Elect "elect" Mapa "mapa" Prefetch "prefetch"
        Stmatrix "stmatrix" Wgmma "wgmma" Setmaxnreg "setmaxnreg" Griddepcontrol "griddepcontrol"
        Addc "addc" Subc "subc" Madc "madc" Mul24 "mul24" Mad24 "mad24" Sad "sad"
        Dp4a "dp4a" Dp2a "dp2a" Cnot "cnot" Bmsk "bmsk" Szext "szext" Fns "fns"
        Slct "slct" Testp "testp" Isspacep "isspacep" Ldu "ldu"
        Activemask "activemask" Match "match" Nanosleep "nanosleep"
    }
}

words! {
    /// A word after the opcode that is not a type.
    Modifier {
        Rn "rn" Rz "rz" Rm "rm" Rp "rp" Rna "rna" Rni "rni" Rzi "rzi" Rmi "rmi" Rpi "rpi"
        Ftz "ftz" Sat "sat" Approx "approx" Full "full" NaN "NaN" Lo "lo" Hi "hi" Wide "wide"
        Eq "eq" Ne "ne" Lt "lt" Le "le" Gt "gt" Ge "ge" Ls "ls" Hs "hs"
        Equ "equ" Neu "neu" Ltu "ltu" Leu "leu" Gtu "gtu" Geu "geu" Num "num" Nan "nan"
        L "l" R "r" Wrap "wrap" Clamp "clamp" Shiftamt "shiftamt"
        Global "global" Shared "shared" SharedCta "shared::cta" Local "local" Param "param"
        Const "const" To "to" Nc "nc" Volatile "volatile" Ca "ca" Cg "cg" Cs "cs" V2 "v2" V4 "v4"
        Relaxed "relaxed" Acquire "acquire" Release "release" AcqRel "acq_rel"
        Cta "cta" Gpu "gpu" Gl "gl" Sys "sys"
        Add "add" Min "min" Max "max" And "and" Or "or" Xor "xor" Exch "exch" Cas "cas"
        Inc "inc" Dec "dec" Popc "popc"
        Async "async" CommitGroup "commit_group" WaitGroup "wait_group" WaitAll "wait_all"
        Sync "sync" Aligned "aligned" Warp "warp" Red "red" Uni "uni"
        Up "up" Down "down" Bfly "bfly" Idx "idx" All "all" Any "any" Ballot "ballot"
        M8n8 "m8n8" X1 "x1" X2 "x2" X4 "x4" Trans "trans"
        M16n8k8 "m16n8k8" M16n8k16 "m16n8k16" Row "row" Col "col"
        Cluster "cluster" SharedCluster "shared::cluster" Arrive "arrive" Wait "wait"
        Init "init" Inval "inval" ExpectTx "expect_tx" TestWait "test_wait" TryWait "try_wait"
        Parity "parity" Proxy "proxy" MbarrierInit "mbarrier_init" Sc "sc"
        Bulk "bulk" Reduce "reduce" Tensor "tensor" Tile "tile" Tensormap "tensormap"
        Dim1 "1d" Dim2 "2d" Dim3 "3d" Dim4 "4d" Dim5 "5d"
        CompleteTx "mbarrier::complete_tx::bytes" BulkGroup "bulk_group" Read "read"
        Multicast "multicast::cluster" CacheHint "L2::cache_hint" Noftz "noftz"
        Fence "fence" MmaAsync "mma_async" Satfinite "satfinite"
        Cc "cc" Pack "pack" Relu "relu" V8 "v8"
        F4e "f4e" B4e "b4e" Rc8 "rc8" Ecl "ecl" Ecr "ecr" Rc16 "rc16"
        Finite "finite" Infinite "infinite" Number "number" Notanumber "notanumber"
        Normal "normal" Subnormal "subnormal"
        Weak "weak" Lu "lu" Cv "cv" Wb "wb" Wt "wt" L1 "L1" L2 "L2"
        L1EvictNormal "L1::evict_normal" L1EvictUnchanged "L1::evict_unchanged"
        L1EvictFirst "L1::evict_first" L1EvictLast "L1::evict_last" L1NoAllocate "L1::no_allocate"
        L2EvictNormal "L2::evict_normal" L2EvictFirst "L2::evict_first" L2EvictLast "L2::evict_last"
        Prefetch64 "L2::64B" Prefetch128 "L2::128B" Prefetch256 "L2::256B"
        LaunchDependents "launch_dependents";
        /// `m64nNkK`
        Shape(WgmmaShape)
    }
}

/// The shape of a `wgmma`, whose M is always 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WgmmaShape {
    /// The columns of B and of the accumulator.
    pub n: u16,
    /// The columns of A, and the rows of B.
    pub k: u16,
}

impl WgmmaShape {
    fn parse(text: &str) -> Option<Self> {
        let (n, k) = text.strip_prefix("m64n")?.split_once('k')?;
        Some(Self { n: n.parse().ok()?, k: k.parse().ok()? })
    }
}

impl std::fmt::Display for WgmmaShape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "m64n{}k{}", self.n, self.k)
    }
}

words! {
    /// The type of an instruction's operands, or of a variable's elements.
    Type {
        Pred "pred" B8 "b8" B16 "b16" B32 "b32" B64 "b64"
        U8 "u8" U16 "u16" U32 "u32" U64 "u64" S8 "s8" S16 "s16" S32 "s32" S64 "s64"
        F16 "f16" F16x2 "f16x2" Bf16 "bf16" Bf16x2 "bf16x2" Tf32 "tf32" F32 "f32" F64 "f64"
        E4m3 "e4m3" E5m2 "e5m2" E4m3x2 "e4m3x2" E5m2x2 "e5m2x2"
    }
}

words! {
    /// Where a variable lives.
    Space { Global "global" Shared "shared" Local "local" Param "param" Const "const" }
}

words! {
    /// A register that the hardware fills.
    Special {
        TidX "%tid.x" TidY "%tid.y" TidZ "%tid.z"
        NtidX "%ntid.x" NtidY "%ntid.y" NtidZ "%ntid.z"
        CtaidX "%ctaid.x" CtaidY "%ctaid.y" CtaidZ "%ctaid.z"
        NctaidX "%nctaid.x" NctaidY "%nctaid.y" NctaidZ "%nctaid.z"
        ClusteridX "%clusterid.x" ClusteridY "%clusterid.y" ClusteridZ "%clusterid.z"
        NclusteridX "%nclusterid.x" NclusteridY "%nclusterid.y" NclusteridZ "%nclusterid.z"
        ClusterCtaidX "%cluster_ctaid.x" ClusterCtaidY "%cluster_ctaid.y"
        ClusterCtaidZ "%cluster_ctaid.z"
        ClusterNctaidX "%cluster_nctaid.x" ClusterNctaidY "%cluster_nctaid.y"
        ClusterNctaidZ "%cluster_nctaid.z"
        ClusterCtarank "%cluster_ctarank" ClusterNctarank "%cluster_nctarank" Laneid "%laneid"
        Warpid "%warpid" Nwarpid "%nwarpid" Smid "%smid" DynamicSmemSize "%dynamic_smem_size"
        LanemaskEq "%lanemask_eq" LanemaskLt "%lanemask_lt" LanemaskLe "%lanemask_le"
        LanemaskGt "%lanemask_gt" LanemaskGe "%lanemask_ge"
    }
}

impl Type {
    /// The width of a value.
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred => 1,
            B8 | U8 | S8 | E4m3 | E5m2 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
        }
    }

    /// The size of a value in memory.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether it is a floating-point number, or a pair of them.
    pub fn is_float(self) -> bool {
        use Type::*;
        matches!(
            self,
            E4m3 | E5m2 | E4m3x2 | E5m2x2 | F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F64
        )
    }

    /// The type of the same width that is only bits.
    pub fn untyped(self) -> Self {
        match self.bits() {
            1 => Self::Pred,
            8 => Self::B8,
            16 => Self::B16,
            32 => Self::B32,
            _ => Self::B64,
        }
    }
}
