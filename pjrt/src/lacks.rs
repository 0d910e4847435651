//! The entries that answer UNIMPLEMENTED. A client may call any entry, so none is left null.
//!
//! XLA's client (`pjrt_c_api_client.cc`) aborts the process on an error from any entry whose C++
//! method returns no status. So an entry may be listed here only if its caller passes the error
//! on, or if nothing that this plugin offers leads to a call.

use crate::Api;
use crate::boundary::offer;
use crate::error::lack;

macro_rules! lacks {
    ($($entry:ident)*) => {
        pub fn fill(api: &mut Api) {
            $(offer(&mut api.$entry, |_| Err(lack(stringify!($entry))));)*
        }
    };
}

lacks! {
    // XLA passes the error on.
    PJRT_Buffer_Bitcast
    PJRT_Buffer_CopyRawToHost
    PJRT_Buffer_CopyRawToHostFuture
    PJRT_Buffer_DonateWithControlDependency
    PJRT_Client_CreateAliasBuffer
    PJRT_Client_CreateBuffersForAsyncHostToDevice
    PJRT_Client_CreateErrorBuffer
    PJRT_Client_CreateUninitializedBuffer
    PJRT_Client_DmaMap
    PJRT_Client_DmaUnmap
    PJRT_Client_FulfillAliasBuffer
    PJRT_Client_Load
    PJRT_Client_TopologyDescription
    PJRT_Compile
    PJRT_Device_ClearMemoryStats
    PJRT_Device_PoisonExecution
    PJRT_Executable_Fingerprint
    PJRT_Executable_GetCompileOptions
    PJRT_ExecuteContext_Create
    PJRT_LoadedExecutable_Fingerprint
    PJRT_TopologyDescription_Create
    PJRT_TopologyDescription_Deserialize

    // These take an execute context, a transfer manager or a topology.
    PJRT_ExecuteContext_Destroy
    PJRT_AsyncHostToDeviceTransferManager_AddMetadata
    PJRT_AsyncHostToDeviceTransferManager_BufferCount
    PJRT_AsyncHostToDeviceTransferManager_BufferSize
    PJRT_AsyncHostToDeviceTransferManager_Destroy
    PJRT_AsyncHostToDeviceTransferManager_Device
    PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer
    PJRT_AsyncHostToDeviceTransferManager_SetBufferError
    PJRT_AsyncHostToDeviceTransferManager_TransferData
    PJRT_AsyncHostToDeviceTransferManager_TransferLiteral
    PJRT_TopologyDescription_Attributes
    PJRT_TopologyDescription_Destroy
    PJRT_TopologyDescription_Fingerprint
    PJRT_TopologyDescription_GetDeviceDescriptions
    PJRT_TopologyDescription_GetMemorySpaceKindIds
    PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace
    PJRT_TopologyDescription_PlatformName
    PJRT_TopologyDescription_PlatformVersion
    PJRT_TopologyDescription_Serialize

    // These take the stream that a plugin passes to a `recv` callback, and this one calls none.
    PJRT_CopyToDeviceStream_AddChunk
    PJRT_CopyToDeviceStream_CurrentBytes
    PJRT_CopyToDeviceStream_Destroy
    PJRT_CopyToDeviceStream_GranuleSize
    PJRT_CopyToDeviceStream_TotalBytes

    // XLA calls these only for the extension for cross-host transfers, which is not offered.
    PJRT_Event_Create
    PJRT_Event_Set
}
