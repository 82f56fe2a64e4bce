"""The bodies of the API. generate-types writes this file from openapi.yaml."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Name: TypeAlias = str


Path: TypeAlias = str


Size: TypeAlias = int | str | None


Duration: TypeAlias = int | str | None


DurationText: TypeAlias = str


Time: TypeAlias = str


Format: TypeAlias = Literal["raw", "qcow2", "vdi", "vmdk", "vhd", "vhdx"]


Controller: TypeAlias = Literal["nvme", "scsi", "sata"]


Engine: TypeAlias = Literal["auto", "whp", "kvm", "soft"]


Firmware: TypeAlias = Literal["bios", "uefi"]


Rtc: TypeAlias = Literal["utc", "local"]


Nic: TypeAlias = Literal["virtio", "e1000"]


Profile: TypeAlias = Literal["linux", "windows", "macos"]


OnReboot: TypeAlias = Literal["restart", "stop"]


Network: TypeAlias = Literal["nat", "none"]


State: TypeAlias = Literal[
    "stopped", "starting", "running", "paused", "saving", "saved", "removing", "broken"
]


Role: TypeAlias = Literal["read-only", "operator", "admin"]


class Token(TypedDict):
    name: Name
    role: Role
    created: Time
    expires: NotRequired[Time]
    secret: NotRequired[str]
    folders: NotRequired[list[Path]]
    ports: NotRequired[str]


class Reason(TypedDict):
    code: NotRequired[str]
    message: NotRequired[str]


class Event(TypedDict):
    type: Literal["state", "change", "refused", "gap"]
    time: Time
    vm: NotRequired[Name]
    state: NotRequired[str]
    reason: NotRequired[Reason]
    by: NotRequired[str]
    method: NotRequired[str]
    path: NotRequired[str]
    name: NotRequired[str]
    fields: NotRequired[list[str]]
    status: NotRequired[int]
    protocol: NotRequired[str]
    address: NotRequired[str]
    port: NotRequired[int]
    cause: NotRequired[str]


ErrorCode: TypeAlias = Literal[
    "agent_lost",
    "agent_too_old",
    "already_running",
    "archive_too_new",
    "backing_not_allowed",
    "bad_certificate",
    "bad_reply",
    "cancelled",
    "channel_failed",
    "channel_silent",
    "checksum_mismatch",
    "checksum_missing",
    "copy_failed",
    "cpu_feature_missing",
    "damaged",
    "damaged_archive",
    "damaged_image",
    "damaged_record",
    "download_failed",
    "engine_failed",
    "engine_unavailable",
    "exec_failed",
    "file_in_use",
    "file_not_found",
    "file_unavailable",
    "firmware_missing",
    "forbidden",
    "foreign_pipe",
    "gpu_busy",
    "gpu_failed",
    "gpu_mismatch",
    "gpu_refused",
    "gpu_stream",
    "gpu_unavailable",
    "guest_file_unavailable",
    "headers_too_large",
    "host_failure",
    "host_full",
    "host_refused",
    "identity_failed",
    "image_busy",
    "image_changed",
    "image_exists",
    "image_not_found",
    "internal",
    "invalid_config",
    "invalid_cpu_feature",
    "invalid_field",
    "invalid_file",
    "invalid_firmware",
    "invalid_kernel",
    "invalid_machine",
    "invalid_name",
    "invalid_request",
    "io_error",
    "job_not_found",
    "malformed_json",
    "memory_too_small",
    "method_not_allowed",
    "missing_field",
    "network_exists",
    "network_in_use",
    "network_not_found",
    "newer_record",
    "no_agent",
    "no_boot_disk",
    "no_engine",
    "no_entropy",
    "no_gpu",
    "no_keyboard",
    "no_listener",
    "no_screen",
    "no_service",
    "no_space",
    "no_state_folder",
    "no_token",
    "not_bootable",
    "not_installed",
    "out_of_memory",
    "out_of_resources",
    "pci_slot_unavailable",
    "pci_window_full",
    "permission_denied",
    "port_unavailable",
    "recipe_failed",
    "recipe_not_found",
    "recipe_unavailable",
    "registry_denied",
    "reseed_failed",
    "route_not_found",
    "selftest_failed",
    "share_failed",
    "snapshot_exists",
    "snapshot_not_found",
    "spawn_failed",
    "state_damaged",
    "state_invalid",
    "state_mismatch",
    "state_too_large",
    "state_too_new",
    "state_truncated",
    "timed_out",
    "token_exists",
    "token_not_found",
    "too_large",
    "too_many_connections",
    "too_many_layers",
    "too_many_requests",
    "too_many_slots",
    "too_many_snapshots",
    "too_many_tokens",
    "unauthorized",
    "unknown_field",
    "unknown_image",
    "unsupported_image",
    "untrusted_service",
    "upgrade_required",
    "usage",
    "vm_exists",
    "vm_not_found",
    "volume_in_use",
    "volume_not_found",
    "worker_failed",
    "worker_gone",
    "worker_too_old",
    "worker_unreachable",
    "wrong_state",
]


class Disk(TypedDict):
    file: Path
    controller: NotRequired[Controller | None]
    cache: NotRequired[bool | None]
    format: NotRequired[Format]
    readonly: NotRequired[bool]
    cdrom: NotRequired[bool]


Port: TypeAlias = int


class Forward(TypedDict):
    protocol: NotRequired[Literal["tcp", "udp"]]
    host_address: NotRequired[str]
    host_port: NotRequired[int]
    guest_port: Port
    granted: NotRequired[bool]


class Join(TypedDict):
    network: Name
    aliases: NotRequired[list[Name]]


class Member(TypedDict):
    vm: Name
    address: str


class NamedNetwork(TypedDict):
    name: Name
    subnet: str
    members: list[Member]


class Share(TypedDict):
    folder: Path
    mount_point: str
    readonly: NotRequired[bool]
    within: NotRequired[Path]


class VolumeMount(TypedDict):
    name: Name
    mount_point: str
    readonly: NotRequired[bool]


class Volume(TypedDict):
    name: Name
    used: int
    vms: list[Name]


class Item(TypedDict):
    kind: str
    name: NotRequired[str]
    used: int
    own: int


class Space(TypedDict):
    items: list[Item]
    used: int
    free: int


class Pruning(TypedDict):
    images: list[Name]
    volumes: list[Name]
    freed: int


CommandItem: TypeAlias = str


HandOverItem: TypeAlias = str


class Program(TypedDict):
    command: NotRequired[list[CommandItem]]
    entrypoint: NotRequired[bool]
    env: NotRequired[dict[str, str]]
    user: NotRequired[str]
    directory: NotRequired[str]
    hand_over: NotRequired[list[HandOverItem]]
    timeout: NotRequired[Duration]


class Command(Program):
    stdin: NotRequired[str]
    encoding: NotRequired[Literal["text", "base64"]]


class JobRequest(Program):
    terminal: NotRequired[bool]
    interactive: NotRequired[bool]


JobId: TypeAlias = str


class Job(TypedDict):
    id: JobId
    vm: Name
    state: Literal["running", "exited"]
    command: list[str]
    started: Time
    terminal: bool
    detached: bool
    exit_code: NotRequired[int]
    signal: NotRequired[int]
    timed_out: NotRequired[bool]


class Outcome(TypedDict):
    exit_code: int
    signal: NotRequired[int]
    timed_out: bool
    truncated: bool
    stdout: str
    stderr: str


SshKey: TypeAlias = str


class PermanentSettings(TypedDict):
    image: NotRequired[str]
    user_data: NotRequired[str]
    user_data_base64: NotRequired[str]
    ssh_keys: NotRequired[list[SshKey]]


class MachineSettings(TypedDict):
    cpus: NotRequired[int | None]
    memory: NotRequired[Size]
    engine: NotRequired[Engine | None]
    cpu_features: NotRequired[dict[str, Any] | None]
    controller: NotRequired[Controller | None]
    cache: NotRequired[bool | None]
    disk_size: NotRequired[Size]
    disks: NotRequired[list[Disk] | None]
    allow_backing: NotRequired[str | None]
    kernel: NotRequired[str | None]
    initrd: NotRequired[str | None]
    append: NotRequired[str | None]
    firmware: NotRequired[Firmware | None]
    gpu: NotRequired[str | None]
    gpu_memory: NotRequired[Size]
    profile: NotRequired[Profile | None]
    keyboard: NotRequired[bool | None]
    rtc: NotRequired[Rtc | None]
    nic: NotRequired[Nic | None]
    nic_slot: NotRequired[int | None]
    mac: NotRequired[str | None]
    smbios: NotRequired[dict[Literal["manufacturer", "product", "serial", "board"], str | None]]
    smc_key: NotRequired[str | None]
    on_reboot: NotRequired[OnReboot | None]
    cloud_init: NotRequired[bool | None]
    network: NotRequired[Network | None]


AllowNetItem: TypeAlias = str


class LiveSettings(TypedDict):
    publish: NotRequired[list[Forward] | None]
    allow_host: NotRequired[list[Port] | None]
    allow_net: NotRequired[list[AllowNetItem] | None]
    join: NotRequired[list[Join] | None]
    idle_save: NotRequired[Duration]
    shares: NotRequired[list[Share] | None]
    volumes: NotRequired[list[VolumeMount] | None]
    labels: NotRequired[dict[str, Any] | None]
    autostart: NotRequired[bool | None]
    ttl: NotRequired[Duration]


class Settings(MachineSettings, LiveSettings):
    pass


class VmRequest(PermanentSettings, MachineSettings, LiveSettings):
    name: Name


class ForkRequest(LiveSettings):
    name: Name
    snapshot: NotRequired[Name]
    share_gpu_memory: NotRequired[bool]


class ForkManyRequest(LiveSettings):
    names: list[Name]
    snapshot: NotRequired[Name]
    share_gpu_memory: NotRequired[bool]


class CloneRequest(LiveSettings):
    name: Name
    snapshot: NotRequired[Name]


class ForkedFrom(TypedDict):
    vm: Name
    snapshot: NotRequired[Name]


class Reason1(TypedDict):
    code: str
    message: str
    console: NotRequired[list[str]]


class Address(TypedDict):
    network: Name
    ipv4: str
    ipv6: str


class Removal(TypedDict):
    dropped: list[str]


class Guest(TypedDict):
    name: str
    result: Literal["pass", "fail", "not_run"]
    detail: NotRequired[str]


class Check(TypedDict):
    name: str
    result: Literal["pass", "fail"]
    detail: NotRequired[str]


class Host(TypedDict):
    oversleep_ns: NotRequired[int]
    checks: NotRequired[list[Check]]


class Fallback(TypedDict):
    name: str
    effect: str
    reason: str


class Gpu(TypedDict):
    name: str
    driver: str
    kind: Literal["discrete", "integrated", "virtual", "other", "software"]
    memory: int
    index: NotRequired[int]
    default: NotRequired[bool]
    usable: NotRequired[bool]
    reason: NotRequired[str]
    engine_problem: NotRequired[str]


class Snapshot(TypedDict):
    name: Name
    parent: NotRequired[Name]
    created: Time
    has_memory: bool
    current: bool
    size: int
    pause_ms: NotRequired[float]


class DamageItem(TypedDict):
    file: str
    code: str
    message: str
    present: bool
    snapshots: list[Name]


class Verdict(TypedDict):
    files: int
    size: int
    damage: list[DamageItem]


class Credentials(TypedDict):
    username: NotRequired[str]
    password: NotRequired[str]
    identity_token: NotRequired[str]


class RegistryPlace(TypedDict):
    reference: str
    credentials: NotRequired[Credentials]
    proxy: NotRequired[str]
    no_proxy: NotRequired[str]


class PushRequest(TypedDict):
    target: RegistryPlace


class VmPushRequest(PushRequest):
    with_memory: NotRequired[bool]


class Pushed(TypedDict):
    reference: str
    digest: str
    size: int
    sent: int


class InspectRequest(TypedDict):
    source: RegistryPlace


class Inspected(TypedDict):
    kind: Literal["vm", "image"]
    digest: str


class PullRequest(InspectRequest, LiveSettings):
    name: NotRequired[Name]
    copy: NotRequired[bool]
    engine: NotRequired[Engine | None]


class ApplianceRequest(TypedDict):
    name: NotRequired[Name]
    file: NotRequired[Path]
    url: NotRequired[str]
    checksum: NotRequired[str]
    proxy: NotRequired[str]
    no_proxy: NotRequired[str]
    allow_backing: NotRequired[Path]


class ImageRequest(TypedDict):
    name: NotRequired[Name]
    reference: NotRequired[str]
    credentials: NotRequired[Credentials]
    recipe: NotRequired[Name]
    file: NotRequired[Path]
    url: NotRequired[str]
    checksum: NotRequired[str]
    proxy: NotRequired[str]
    no_proxy: NotRequired[str]
    vm: NotRequired[Name]
    format: NotRequired[Format]
    allow_backing: NotRequired[str | None]


class Container(TypedDict):
    entrypoint: NotRequired[list[str]]
    command: NotRequired[list[str]]
    env: NotRequired[list[str]]
    user: NotRequired[str]
    directory: NotRequired[str]


class Image(TypedDict):
    name: Name
    source: dict[str, str]
    created: Time
    format: Format
    size: int
    used: int
    has_kernel: bool
    append: NotRequired[str]
    digest: NotRequired[str]
    private_to: NotRequired[list[str]]
    container: NotRequired[Container]
    warnings: NotRequired[list[str]]


class Progress(TypedDict):
    message: str
    done: NotRequired[int]
    total: NotRequired[int]


class Caller(TypedDict):
    name: NotRequired[str]
    role: NotRequired[Role]


class Listen(TypedDict):
    url: NotRequired[str]
    pin: NotRequired[str]


class Cpu(TypedDict):
    threads: int
    vendor: NotRequired[str]
    brand: NotRequired[str]
    design: NotRequired[str]
    levels: NotRequired[list[str]]
    features: NotRequired[list[str]]


class Engine2(TypedDict):
    name: str
    usable: bool
    reason: NotRequired[str]
    tried: NotRequired[Time]
    provisional: NotRequired[bool]
    fallbacks: NotRequired[list[Fallback]]


class Host1(TypedDict):
    version: str
    pid: int
    system: str
    caller: NotRequired[Caller]
    listen: NotRequired[Listen]
    state_folder: str
    free_space: int
    memory: int
    memory_limit: NotRequired[int]
    cpu: Cpu
    engines: list[Engine2]
    relax_confinement: NotRequired[str]
    gpus: NotRequired[list[Gpu]]
    gpu_problem: NotRequired[str]
    gpu_access_problem: NotRequired[str]
    auto_engine: NotRequired[str]


class Problem(TypedDict):
    type: str
    title: str
    status: int
    code: ErrorCode | str
    detail: str


class Worker(TypedDict):
    pid: int
    engine: Literal["whp", "kvm", "soft"]
    confinement: NotRequired[list[str]]
    engine_notice: NotRequired[str]
    reboots: NotRequired[int]
    gpu: NotRequired[Gpu]


class VmStatus(TypedDict):
    name: Name
    state: State
    warnings: NotRequired[list[str]]
    id: NotRequired[str]
    created: NotRequired[Time]
    expires: NotRequired[Time]
    snapshot: NotRequired[Name]
    forked_from: NotRequired[ForkedFrom]
    frozen_files: NotRequired[list[str]]
    detected_firmware: NotRequired[Firmware]
    reason: NotRequired[Reason1]
    ports: NotRequired[list[Forward]]
    addresses: NotRequired[list[Address]]
    worker: NotRequired[Worker]


class Engine1(TypedDict):
    name: str
    available: bool
    reason: NotRequired[str]
    passed: NotRequired[bool]
    exit_ns: NotRequired[int]
    wakeups_per_second: NotRequired[int]
    first_touch_ns: NotRequired[int]
    fallbacks: NotRequired[list[Fallback]]
    guests: NotRequired[list[Guest]]


class Selftest(TypedDict):
    engines: list[Engine1]
    host: NotRequired[Host]


class Bundle(TypedDict):
    time: Time
    host: dict[str, Any]
    system: dict[str, Any]
    cpuid: list[str]
    hypervisor: NotRequired[dict[str, Any]]
    daemon: NotRequired[dict[str, Any]]
    worker: NotRequired[dict[str, Any]]
    verdict: NotRequired[dict[str, Any]]
    selftest: Selftest
    selftest_ms: NotRequired[int]
    crashes: list[dict[str, Any]]


class ImageLine(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[Image]
    error: NotRequired[Problem]


class Vm(VmStatus, PermanentSettings, MachineSettings, LiveSettings):
    pass
