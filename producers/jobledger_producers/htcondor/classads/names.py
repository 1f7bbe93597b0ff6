"""Lists HTCondor's own codes and attribute names. Names ignore case, so a key is a name in small letters."""

from collections.abc import Mapping

# JobStatus
IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING_OUTPUT, SUSPENDED = range(1, 8)
ON_A_SLOT = frozenset({RUNNING, TRANSFERRING_OUTPUT, SUSPENDED})
TERMINAL = frozenset({REMOVED, COMPLETED})

# JobUniverse
SCHEDULER_UNIVERSE, GRID_UNIVERSE, PARALLEL_UNIVERSE, LOCAL_UNIVERSE = 7, 9, 11, 12
ON_THE_ACCESS_POINT = frozenset({SCHEDULER_UNIVERSE, LOCAL_UNIVERSE})

# 1990. An earlier time is a clock that was never set, or an owner's edit.
EARLIEST_TIME = 631_152_000

# Of a name, label or reason in an event.
MAX_TEXT_LENGTH = 1024


def keys(names: str) -> frozenset[str]:
    """The keys of names that are written with spaces between them."""
    return frozenset(names.lower().split())


# Different for every job, and fixed from its birth.
IDENTIFIERS = keys("ClusterId ProcId GlobalJobId QDate")

# What HTCondor writes as a job goes along. Each is named in full: a pattern would catch users' own attributes, which
# must stay searchable. One that is missing here only costs an `updated` event.
_BOOKKEEPING_NAMES = """
    JobStatus LastJobStatus EnteredCurrentStatus JobStatusOnRelease CurrentHosts MaxHosts OrigMaxHosts Scheduler
    CompletionDate JobFinishedHookDone TerminationPending ToE RemoveReason RequeueReason ReleaseReason LastReleaseReason
    HoldReason HoldReasonCode HoldReasonSubCode LastHoldReason LastHoldReasonCode LastHoldReasonSubCode
    NumHolds NumHoldsByReason NumSystemHolds NumVacates NumVacatesByReason NumVacatesPreExecution
    NumVacatesByReasonPreExecution VacateReason VacateReasonCode VacateReasonSubCode LastVacateTime
    LastRejMatchReason LastRejMatchTime LastRejMatchNegotiator LastMatchTime NumJobMatches FirstJobMatchDate
    JobCoolDownExpiration NumJobCoolDowns
    PublicClaimId PublicClaimIds LastPublicClaimId LastPublicClaimIds StartdIpAddr StarterIpAddr StartdPrincipal
    StartdSendsAlives RemoteHost RemoteHosts AllRemoteHosts LastRemoteHost RemotePool LastRemotePool RemoteSlotID
    MachineAttrCpus0 MachineAttrSlotWeight0 CpusProvisioned DiskProvisioned GPUsProvisioned MemoryProvisioned
    ProvisionedResources AssignedGPUs ExecuteDirWasEncrypted DelegatedProxyExpiration
    ShadowBday JobStartDate JobLastStartDate JobCurrentStartDate JobCurrentStartExecutingDate JobRunCount
    NumShadowStarts NumShadowExceptions NumJobStarts NumJobCompletions NumJobReconnects NumRestarts
    JobCurrentReconnectAttempt TotalJobReconnectAttempts JobDisconnectedDate LastJobLeaseRenewal
    ExitCode ExitSignal ExitBySignal ExitStatus ExitReason JobCoreDumped JobPid JobState JobDuration NumPids
    RemoteWallClockTime LastRemoteWallClockTime WallClockCheckpoint CommittedTime CommittedSlotTime CumulativeSlotTime
    RemoteUserCpu RemoteSysCpu CumulativeRemoteUserCpu CumulativeRemoteSysCpu LocalUserCpu LocalSysCpu CpusUsage
    GPUsUsage GPUsAverageUsage GPUsMemoryUsage CPUInstructions StdoutMtime StderrMtime JobAbortEventLogged
    LastFileTransferErrorProtocol
    TotalSuspensions LastSuspensionTime CommittedSuspensionTime CumulativeSuspensionTime UncommittedSuspensionTime
    ImageSize ImageSize_RAW ResidentSetSize ResidentSetSize_RAW ProportionalSetSizeKb ProportionalSetSizeKb_RAW
    MemoryUsage DiskUsage DiskUsage_RAW ExecutableSize ExecutableSize_RAW ScratchDirFileCount
    NumCkpts NumCkpts_RAW CheckpointNumber LastCheckpointTime JobLastCheckpointTime
    BlockReads BlockWrites BlockReadKbytes BlockWriteKbytes BlockReadBytes BlockWriteBytes IOWait NetworkIn NetworkOut
    RecentBlockReads RecentBlockWrites RecentBlockReadKbytes RecentBlockWriteKbytes RecentBlockReadBytes
    RecentBlockWriteBytes RecentStatsLifetime RecentStatsLifetimeStarter RecentStatsTickTimeStarter
    RecentWindowMaxStarter StatsLifetime StatsLifetimeStarter StatsLastUpdateTimeStarter
    ActivationDuration ActivationExecutionDuration ActivationSetupDuration ActivationTeardownDuration
    BytesSent BytesRecvd CumulativeTransferTime InitialWaitDuration SpooledOutputFiles TransferInputFileCounts
    TransferInputStats TransferOutputStats TransferQueued TransferringInput TransferringOutput
    TransferInQueued TransferInStarted TransferInFinished TransferOutQueued TransferOutStarted TransferOutFinished
    NumInputTransferStarts NumOutputTransferStarts StageInStart StageInFinish StageOutStart StageOutFinish
    JobCurrentStartTransferInputDate JobCurrentFinishTransferInputDate
    JobCurrentStartTransferOutputDate JobCurrentFinishTransferOutputDate
    GridJobStatus LastRemoteStatusUpdate JobLeaseExpiration
    TotalSubmitProcs JobMaterializeNextProcId JobMaterializeNextRow JobMaterializeDate JobMaterializePaused
    JobMaterializePauseReason EditedClusterAttrs
    DAG_Status DAG_InRecovery DAG_Stats DAG_AdUpdateTime DAG_NodesTotal DAG_NodesDone DAG_NodesFailed DAG_NodesFutile
    DAG_NodesQueued DAG_NodesReady DAG_NodesUnready DAG_NodesPrerun DAG_NodesPostrun DAG_NodesHoldrun
    DAG_JobsSubmitted DAG_JobsCompleted DAG_JobsIdle DAG_JobsHeld DAG_JobsRunning DAG_Address DAGMan_MaxIdle
    DAGMan_MaxJobs DAGMan_MaxPreScripts DAGMan_MaxPostScripts DAGMan_MaxHoldScripts DAGMan_MaxSubmitsPerInterval
"""
BOOKKEEPING = keys(_BOOKKEEPING_NAMES)
# By the key.
SPELLINGS = {name.lower(): name for name in _BOOKKEEPING_NAMES.split()}

_USUAL_TYPES = {
    "keyword": "GlobalJobId Owner User AcctGroup AcctGroupUser AccountingGroup ProjectName JobBatchName DAGNodeName "
    "LastRemoteHost",
    "long": "ClusterId ProcId JobStatus JobUniverse ExitCode DAGManJobId NumJobStarts LastHoldReasonCode",
    "double": "RequestCpus RequestMemory RequestDisk RequestGpus CpusProvisioned MemoryUsage RemoteWallClockTime "
    "CommittedTime CumulativeSlotTime CommittedSlotTime RemoteUserCpu RemoteSysCpu CumulativeRemoteUserCpu",
    "date": "QDate JobStartDate JobCurrentStartDate CompletionDate EnteredCurrentStatus",
}


def indexed_types(listed: Mapping[str, str]) -> dict[str, str]:
    """The attributes that sites' panels commonly use, and those that this site lists, which win."""
    types = {name.lower(): (name, kind) for kind, names in _USUAL_TYPES.items() for name in names.split()}
    types |= {name.lower(): (name, kind) for name, kind in listed.items()}
    return dict(types.values())
