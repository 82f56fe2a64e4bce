"""Pulling container images: from Debian's registry, and from servers that misbehave."""

import contextlib
import gzip
import json
import random
import signal
import ssl
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from harness import eventually
from image_layers import write_layer
from island import OUTSIDE_IPV4, Island
from registry import Registry, make_image, tool
from registry_front import (
    MANIFEST,
    Answer,
    Site,
    TokenService,
    basic,
    challenge,
    digest_of,
    make_certificate,
    redirect,
)
from remote import Remote, configure
from windows_host import ENGINE

USER, PASSWORD, REFRESH_TOKEN = "ann", "p:a ss\u00e9", "refresh+token&="
PASSWORD_HASH = "$2b$04$ZQP2xtL/q6cj7INY5orx8OdjXOfOst1jZoBMZeEEghyLv4Gt6jEwG"  # bcrypt
LOGIN = {"auth": basic(USER, PASSWORD)}
NOISE = random.Random(1).randbytes(1 << 20)
REACHED = "layer 2: the registry has no"  # how a pull of add_partial_image() ends


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("registries")


@pytest.fixture(scope="module")
def tokens(folder):
    with contextlib.closing(TokenService(folder, f"Basic {LOGIN['auth']}", REFRESH_TOKEN)) as site:
        yield site


@pytest.fixture(scope="module")
def guarded(registry, tokens, folder, root_tarball):
    """By their kind of authentication, the hosts of two registries with `registry`'s images."""
    image = make_image(folder / "app", [root_tarball], env=["SECRET=in the image"])
    for name in ("team/app:1", "public/app:1", "library/app:1"):
        registry.push(image, name, "--format", "v2s2")
    storage = {"filesystem": {"rootdirectory": str(registry.folder / "storage")}}
    (folder / "htpasswd").write_text(f"{USER}:{PASSWORD_HASH}\n")
    ways = {
        "basic": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
        "token": tokens.settings,
    }
    with contextlib.ExitStack() as stack:
        servers = {}
        for way, settings in ways.items():
            servers[way] = Registry(folder / way, storage=storage, auth=settings)
            stack.callback(servers[way].close)
        yield {way: server.host for way, server in servers.items()}


@pytest.fixture(scope="module")
def isolated(shared_berth, registry):
    registry.isolate(shared_berth)
    shared_berth.restart_daemon()
    return shared_berth


@pytest.fixture
def berth(isolated, tmp_path):
    """Docker's config.json is looked for in `tmp_path`."""
    isolated.environment["DOCKER_CONFIG"] = str(tmp_path)
    yield isolated
    isolated("prune")
    if (isolated.state / "berthd.conf").exists():
        (isolated.state / "berthd.conf").unlink()
        isolated.restart_daemon()


@pytest.fixture
def site():
    with contextlib.closing(Site()) as server:
        yield server


@pytest.fixture
def other_site(site):
    with contextlib.closing(Site()) as server:
        server.files = site.files
        yield server


def log_in(folder, host, entry=LOGIN):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"auths": {host: entry}}))


def pull(berth, *words):
    return json.loads(berth("image", "pull", *words, "--json"))


def downloads(berth):
    return [path.stat().st_size for path in berth.state.glob("downloads/*/*")]


def add_partial_image(site):
    """Its first layer is served, and its second is missing. So a pull that reaches that has got and
    verified the first, and takes no time to unpack. Returns the first's digest."""
    site.add_image("1", (NOISE, NOISE), (b"missing", b"missing"))
    del site.files[digest_of(b"missing")]
    return digest_of(NOISE)


def asked_for(site, digest):
    return [request for request in site.requests if request.path.endswith(digest)]


@pytest.mark.parametrize("way", ["basic", "token"])
def test_a_private_image_takes_the_right_credentials(berth, guarded, tmp_path, way):
    reference = f"{guarded[way]}/team/app:1"
    assert f"`docker login {guarded[way]}`" in berth.fails("image", "pull", reference)
    log_in(tmp_path, guarded[way], {"auth": basic(USER, "wrong")})
    assert "refuses your credentials" in berth.fails("image", "pull", reference)
    log_in(tmp_path, guarded[way])
    assert pull(berth, reference)["source"] == {"reference": reference}
    assert "has no team/app:2" in berth.fails("image", "pull", f"{guarded[way]}/team/app:2")

    (tmp_path / "config.json").unlink()
    assert "`docker login" in berth.fails("image", "pull", reference)
    records = [*berth.state.glob("*.log"), *berth.state.glob("images/*/image.json")]
    for text in (path.read_text() for path in records):
        assert PASSWORD[:6] not in text and LOGIN["auth"] not in text


@pytest.fixture
def pushable(berth, tmp_path):
    (tmp_path / "disk.raw").write_bytes(NOISE)
    berth("image", "import", tmp_path / "disk.raw", "noise")
    yield "noise"
    berth("image", "rm", "noise")


@pytest.mark.parametrize("way", ["basic", "token"])
def test_a_push_takes_credentials_too(berth, guarded, pushable, tmp_path, way):
    def reference(repository):
        return f"{guarded[way]}/public/{way}-{repository}:1"

    assert "`docker login" in berth.fails("image", "push", pushable, reference("one"))
    log_in(tmp_path, guarded[way])
    one, other = (
        json.loads(berth("image", "push", pushable, reference(name), "--json"))
        for name in ("one", "other")
    )
    assert other["sent"] < 1000 < len(NOISE) < one["sent"]
    assert pull(berth, reference("other"))["source"] == {"reference": reference("other")}


def test_an_upload_at_another_host_gets_no_credentials(berth, pushable, site, other_site, tmp_path):
    def answer(request):
        if not request.headers["Authorization"]:
            return challenge('Basic realm="site"')
        if request.path.endswith("/uploads/"):
            return Answer(202, headers={"Location": f"{other_site.url}/upload"})

    site.intercept = answer
    other_site.intercept = lambda request: challenge('Basic realm="other"')
    log_in(tmp_path, site.host)
    assert "cannot push" in berth.fails("image", "push", pushable, f"{site.host}/app:1")
    assert [request.headers["Authorization"] for request in other_site.requests] == [None]


def test_tokens_are_got_anonymously_and_for_a_refresh_token(berth, guarded, tmp_path):
    host = guarded["token"]
    assert "has no public/app:2" in berth.fails("image", "pull", f"{host}/public/app:2")
    log_in(tmp_path, host, {"auth": basic("00000000", ""), "identitytoken": REFRESH_TOKEN})
    assert "has no team/app:2" in berth.fails("image", "pull", f"{host}/team/app:2")


def is_let_in(berth, host):
    """Returns the warning too."""
    lines = berth.run("image", "pull", f"{host}/team/app:2").stderr.decode().splitlines()
    return "has no team/app:2" in lines[-1], "".join(lines[:-1])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('\ufeff{\r\n\t"auths": {"HOST": {"auth": "AUTH"}},\r\n"credsStore": ""}\r\n', None),
        ('{"auths": {"https://HOST/v2/": {"auth": "AUTH\\n"}, "HOST0": {"auth": "eDp5"}}}', None),
        ('{"auths": {"http://HOST/old": {"auth": "eDp5"}, "HOST": {"auth": "AUTH"}}}', None),
        (json.dumps({"auths": {"HOST": {"username": USER, "password": PASSWORD}}}), None),
        ("\n", ""),
        ('{"auths": {"HOST0": {"auth": "AUTH"}, "HOST": {}}}', ""),
        ('{"auths": {"HOST": {"auth": "ann:secret"}}}', "not USER:PASSWORD in base64"),
        ('{"auths": {\n"HOST": {"auth": "AUTH",}}}', "line 2 is not JSON"),
        ("{\0}\0", "UTF-16"),
        ('{"credsStore": "absent"}', "cannot run docker-credential-absent"),
    ],
)
def test_dockers_settings_are_read_as_users_save_them(berth, guarded, tmp_path, text, warning):
    text = text.replace("HOST", guarded["basic"]).replace("AUTH", LOGIN["auth"])
    (tmp_path / "config.json").write_bytes(text.encode())
    is_in, said = is_let_in(berth, guarded["basic"])
    assert is_in == (warning is None)
    assert warning in said if warning else not said
    assert LOGIN["auth"] not in said


def test_credential_programs_are_asked(berth, guarded, tmp_path, monkeypatch):
    compiler = "x86_64-w64-mingw32-gcc" if ENGINE else "gcc"
    source = Path(__file__).with_name("credential_program.c")
    tool(compiler, source, "-o", tmp_path / "docker-credential-test")
    monkeypatch.setitem(berth.environment, "PATH", f"{tmp_path}:{berth.environment['PATH']}")
    host = guarded["token"]

    def answer(text, **settings):
        (tmp_path / "answer").write_text(text)
        (tmp_path / "config.json").write_text(json.dumps(settings))
        return is_let_in(berth, host)

    login = json.dumps({"ServerURL": host, "Username": USER, "Secret": PASSWORD})
    assert answer(login, credsStore="test", auths={host: {}}) == (True, "")
    assert (tmp_path / "asked").read_text() == host
    token = json.dumps({"Username": "<token>", "Secret": REFRESH_TOKEN})
    assert answer(token, credsStore="absent", credHelpers={host: "test"}) == (True, "")
    assert answer("credentials not found in native keychain\n", credsStore="test") == (False, "")
    assert "test failed: it is locked" in answer("it is locked\n", credsStore="test")[1]
    berth.run("image", "pull", "app:2")
    assert (tmp_path / "asked").read_text() == "https://index.docker.io/v1/"


def test_operators_pull_from_listed_registries_and_keep_their_images(berth, guarded, tmp_path):
    remote = Remote(berth, operator_registries=f"ghcr.io, HTTPS://{guarded['token']}/")
    log_in(tmp_path / "ann", guarded["token"])
    ann, bob, reader = (
        remote.client(token, DOCKER_CONFIG=str(tmp_path / name))
        for name, token in [("ann", remote.token("ann")), ("bob", "operator"), ("eve", "read-only")]
    )
    for reference in (f"{guarded['basic']}/team/app:1", "app:1"):
        assert "operator_registries" in ann.fails("image", "pull", reference)
    reference = f"{guarded['token']}/team/app:1"
    request = {"reference": reference, "proxy": ""}
    assert remote.request("operator", "POST", "/v1/images", request).status == 403

    name = pull(ann, reference)["name"]
    ann("create", "anns", "--image", reference)
    assert "`docker login" in bob.fails("run", reference, "--", "true")
    for words in (
        ["create", "bobs", "--image", name],
        ["image", "show", name],
        ["image", "export", name, tmp_path / "stolen"],
    ):
        assert "another user's credentials" in bob.fails(*words)
    assert remote.request("operator", "GET", f"/v1/images/{name}/export").status == 403
    assert "SECRET" not in reader("image", "ls", "--json")
    assert "SECRET" in ann("image", "ls", "--json")

    stored = (berth.state / "images" / name / "disk").stat().st_ino
    log_in(tmp_path / "bob", guarded["token"])
    bob("create", "bobs", "--image", reference)
    assert berth.call("GET", f"/v1/images/{name}")["private_to"][-2:] == ["ann", "operator"]
    assert (berth.state / "images" / name / "disk").stat().st_ino == stored
    berth("rm", "anns", "bobs")


def test_mirrors_are_tried_in_order_and_get_no_credentials(
    berth, registry, guarded, site, other_site, tmp_path
):
    site.intercept = lambda request: challenge('Basic realm="mirror"')
    mirrors = f"ghcr.io={other_site.url}, {site.url}/cache/ index.docker.io={registry.url}"
    configure(berth, registry_mirrors=mirrors)
    log_in(tmp_path, "https://index.docker.io/v1/")
    image = pull(berth, "docker.io/app:1")
    assert (image["source"], image.get("private_to")) == ({"reference": "app:1"}, None)
    assert [(request.path, request.headers["Authorization"]) for request in site.requests] == [
        ("/cache/v2/library/app/manifests/1", None)
    ]
    assert not other_site.requests
    assert "its mirror: the registry has no library/app:2" in berth.fails("image", "pull", "app:2")

    # A bare name is never a container image's, and a stored image is not looked up again.
    site.requests.clear()
    assert "as in app:latest" in berth.fails("run", "app", "--", "true")
    assert "a container image with its tag" in berth.fails("image", "pull", "app")
    berth("create", "stored", "--image", "app:1")
    berth("rm", "stored")
    berth("image", "rm", "app:1")
    assert not site.requests


def zstd(data):
    return subprocess.check_output(["zstd"], input=data)


def test_an_index_leads_to_layers_in_several_pieces(berth, site, root_tarball, tmp_path):
    root = root_tarball.read_bytes()
    noise = write_layer(tmp_path / "noise.tar", [("noise", {"data": NOISE})]).read_bytes()
    skippable = struct.pack("<II", 0x184D2A5E, 5) + b"index"
    members = [gzip.compress(part, 1) for part in (root[:1000], b"", root[1000:])]
    frames = [skippable, zstd(noise[:700]), skippable, zstd(noise[700:]), skippable]
    ours = site.add_image(
        "", (root, b"".join(members)), (noise, b"".join(frames)), (b"", gzip.compress(b""))
    )
    absent = {"mediaType": MANIFEST, "digest": digest_of(b"absent"), "size": 6}
    platforms = [("unknown", "unknown", ""), ("linux", "arm64", ""), ("windows", "amd64", "")]
    entries = [
        absent | {"platform": {"os": system, "architecture": processor, "variant": variant}}
        for system, processor, variant in [*platforms, ("linux", "amd64", "v4")]
    ]
    entries.append(site.add(ours) | {"platform": {"os": "linux", "architecture": "amd64"}})
    digest = site.add({"schemaVersion": 2, "manifests": entries})["digest"]
    reference = f"{site.host}/app:ignored@{digest}"

    script = "wc -c </noise; sha256sum </noise"
    both = [
        berth.popen("run", reference, "--cold", "--", "sh", "-c", script, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    for command in both:
        assert command.communicate()[0].decode() == f"{len(NOISE)}\n{digest_of(NOISE)[7:]}  -\n"
    assert len(asked_for(site, ours["layers"][1]["digest"])) == 1
    assert not downloads(berth)


def test_a_pull_reports_progress_and_follows_the_tag(berth, site, tmp_path):
    layer = write_layer(tmp_path / "noise.tar", [("noise", {"data": NOISE})]).read_bytes()
    site.add_image("latest", (layer, layer))
    request = {"reference": f"{site.host}/app"}
    reply = berth.request("POST", "/v1/images", request, {"Accept": "application/x-ndjson"})
    *reports, last = (json.loads(line) for line in reply.body.splitlines())
    totals = {report["progress"]["message"]: report["progress"]["total"] for report in reports}
    assert totals == {"Downloading layer 1 of 1": len(layer), "Unpacking layer 1 of 1": len(layer)}

    site.requests.clear()
    assert pull(berth, f"{site.host}/app") == last["result"]
    assert len(site.requests) == 1
    site.add_image("latest", config={"Cmd": ["newer", ""]})
    assert pull(berth, f"{site.host}/app")["container"] == {"command": ["newer", ""]}


@pytest.mark.parametrize("part", ["manifest", "configuration", "layer", "contents"])
def test_what_does_not_match_its_digest_is_refused(berth, site, part):
    empty = bytes(1024)
    manifest = site.add_image("1", (empty, bytes(2048) if part == "contents" else empty))
    digests = {
        "manifest": digest_of(site.files["1"]),
        "configuration": manifest["config"]["digest"],
        "layer": manifest["layers"][0]["digest"],
    }
    if part in digests:
        site.files[digests[part]] = b" " + site.files[digests[part]][1:]
    said = berth.fails("image", "pull", f"{site.host}/app@{digests['manifest']}", "bad")
    assert part.replace("contents", "after decompression") in said and "checksum is" in said
    assert "bad" not in berth("image", "ls", "--quiet").split()
    assert not list(berth.state.glob("downloads/*"))


def test_what_berth_cannot_run_is_refused_before_any_layer(berth, site):
    layer = (NOISE, NOISE)
    good = site.add_image("", layer)
    site.add_image("arm", layer, architecture="arm64")
    site.add_image("many", *[layer] * 257)
    site.add_image("wordy", layer, config={"Env": ["A=" + "x" * 100000] * 3})
    site.add_image("nul", layer, config={"Cmd": ["a\0b"]})
    index = good
    for _ in range(5):
        index = {"manifests": [site.add(index)]}
    changes = {
        "deep": index,
        "old": {"schemaVersion": 1},
        "chart": {"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json"}},
        "path": {"layers": [good["layers"][0] | {"digest": "sha256:../../x"}]},
        "huge": {"layers": [good["layers"][0] | {"size": 1 << 62}]},
        "fewer": {"layers": []},
        "long": {"padding": " " * (4 << 20)},
    }
    for tag, change in changes.items():
        site.add(good | change, tag=tag)
    site.files["page"] = b"<html>"
    site.intercept = lambda request: Answer(429) if request.path.endswith("busy") else None
    for tag, named in {
        "arm": "it is for linux/arm64",
        "many": "over 256 layers",
        "wordy": "over 256 KiB",
        "nul": "its Cmd must be text",
        "deep": "nest over 4 deep",
        "old": "Docker's first format",
        "chart": "helm",
        "path": "not a SHA-256",
        "huge": "container_limit",
        "fewer": "different layers",
        "long": "over 4194304 bytes",
        "page": "not JSON",
        "busy": "limits requests",
    }.items():
        assert named in berth.fails("image", "pull", f"{site.host}/app:{tag}")
    assert not asked_for(site, digest_of(NOISE))


def test_a_blob_may_not_be_longer_than_its_manifest_says(berth, site):
    site.files[add_partial_image(site)] = NOISE * 8
    assert f"over {len(NOISE)} bytes" in berth.fails("image", "pull", f"{site.host}/app:1")
    assert sum(downloads(berth)) <= len(NOISE)


def test_a_download_is_resumed_with_a_new_token(berth, site, other_site):
    digest, issued = add_partial_image(site), iter(range(100))
    other_site.intercept = lambda request: Answer(200, b'{"token": "%d"}' % next(issued))

    def intercept(request):
        """A token ends with each third of the layer."""
        turn = min(len([x for x in asked_for(site, digest) if x.headers["Range"]]), 3)
        if request.headers["Authorization"] != f"Bearer {(turn + 1) // 2}":
            return challenge(f'Bearer error="a, realm=b",realm="{other_site.url}/t?x=1", service=s')
        answer = site.look_up(request)
        answer.cut = 400000
        return answer

    site.intercept = intercept
    assert REACHED in berth.fails("image", "pull", f"{site.host}/app:1")
    ranges = [request.headers["Range"] for request in asked_for(site, digest)]
    assert ranges == [None, *["bytes=400000-"] * 2, *["bytes=800000-"] * 2]
    wanted = {"x": ["1"], "service": ["s"], "scope": ["repository:app:pull"]}
    assert [request.parameters for request in other_site.requests] == [wanted] * 3


@pytest.mark.parametrize("ended", ["command", "daemon"])
def test_an_interrupted_download_leaves_only_its_part(berth, site, ended):
    digest, release = add_partial_image(site), threading.Event()
    start = NOISE if ended == "command" else NOISE[::-1]
    held = Answer(200, start, cut=1000, hold=release)
    site.intercept = lambda request: held if request.path.endswith(digest) else None
    with berth.popen("image", "pull", f"{site.host}/app:1", "cut") as command:
        eventually(lambda: downloads(berth) == [1000])
        if ended == "daemon":
            berth.restart_daemon(signal.SIGKILL)
        command.kill()
    eventually(lambda: not list(berth.state.glob("scratch/*")))
    release.set()
    assert "cut" not in berth("image", "ls", "--quiet").split()

    site.intercept, site.requests = lambda request: None, []
    assert REACHED in berth.fails("image", "pull", f"{site.host}/app:1", "cut")
    ranges = [request.headers["Range"] for request in asked_for(site, digest)]
    assert ranges == ["bytes=1000-", *([None] if start != NOISE else [])]

    # Another repository has to serve the layer itself.
    del site.files[digest]
    assert "layer 1" in berth.fails("image", "pull", f"{site.host}/other:1", "cut")
    berth("prune")
    assert not downloads(berth)


@pytest.mark.parametrize("ended", ["command", "daemon"])
def test_interrupted_unpacking_leaves_no_vm(berth, site, tmp_path, ended):
    files = write_layer(tmp_path / "files.tar", [(f"{i}", {}) for i in range(2000)]).read_bytes()
    site.add_image("1", *[(files, files)] * 256)
    with berth.popen("image", "pull", f"{site.host}/app:1", "cut") as command:
        eventually(lambda: list(berth.state.glob("scratch/*/worker.sock")) and berth.workers())
        if ended == "daemon":
            berth.restart_daemon(signal.SIGKILL)
        command.kill()
    eventually(lambda: not berth.workers() and not list(berth.state.glob("scratch/*")))
    assert "cut" not in berth("image", "ls", "--quiet").split()


def test_credentials_follow_no_redirect(berth, site, other_site, tmp_path):
    digest = add_partial_image(site)
    log_in(tmp_path, site.host)

    def intercept(request):
        if not request.headers["Authorization"]:
            return challenge('Basic realm="site"')
        return redirect(target + request.path) if request.path.endswith(digest) else None

    site.intercept = intercept
    for target in (other_site.url, other_site.url.replace("127.0.0.1", "localhost")):  # noqa: B007
        assert REACHED in berth.fails("image", "pull", f"{site.host}/app:1")
        berth("prune")
    other_site.intercept = lambda request: challenge(f'Bearer realm="{other_site.url}/steal"')
    assert "after a redirect" in berth.fails("image", "pull", f"{site.host}/app:1")
    assert [request.headers["Authorization"] for request in other_site.requests] == [None] * 3

    log_in(tmp_path, site.host, {"identitytoken": REFRESH_TOKEN})
    login = challenge(f'Bearer realm="{site.url}/token"')
    site.intercept = lambda request: redirect(target) if request.path == "/token" else login
    assert "token service" in berth.fails("image", "pull", f"{site.host}/app:1")
    assert len(other_site.requests) == 3


def test_plain_http_is_for_the_loopback_only(berth, tmp_path, monkeypatch):
    (tmp_path / "trusted").mkdir()
    certificate, key = tmp_path / "trusted/ca-certificates.crt", tmp_path / "key"
    make_certificate(certificate, key, OUTSIDE_IPV4)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.ExitStack() as stack:
        island = stack.enter_context(contextlib.closing(Island(tmp_path)))
        secure, plain, local = (
            stack.enter_context(contextlib.closing(Site(island.listen(address), context)))
            for address, context in [(OUTSIDE_IPV4, tls), (OUTSIDE_IPV4, None), ("127.0.0.1", None)]
        )
        add_partial_image(secure)
        plain.files = local.files = secure.files
        monkeypatch.setattr(berth, "wrapper", island.enter)
        monkeypatch.setitem(berth.environment, "no_proxy", "*")
        configure(berth, registry_mirrors=f"{secure.host}={plain.url}")

        def refusal(site):
            return berth.fails("image", "pull", f"{site.host}/app:1")

        assert "certificate" in refusal(secure)
        with monkeypatch.context() as patch:
            patch.setitem(berth.environment, "SSL_CERT_FILE", str(certificate))
            berth.restart_daemon()
            assert REACHED in refusal(secure)
        berth.restart_daemon()
        tool(*island.enter, "mount", "--bind", certificate.parent, "/etc/ssl/certs")
        said = refusal(secure)
        assert REACHED in said and f"its mirror: {plain.url} is not HTTPS" in said
        assert "SSL" in refusal(plain)
        for site, answer in [
            (local, redirect(plain.url)),
            (local, challenge(f'Bearer realm="{plain.url}"')),
            (secure, redirect(local.url)),
            (secure, challenge(f'Bearer realm="{local.url}"')),
        ]:
            site.intercept = lambda request, answer=answer: answer
            assert "is not HTTPS" in refusal(site).partition("its mirror")[0]
        assert not plain.requests and len(local.requests) == 2
        assert island.attempts_to_leave() == 0
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("reference", "named"),
    [
        ("Python:3", "lower-case"),
        ("a/../b:1", "its repository"),
        ("app:", "its tag"),
        ("app:a?b", "its tag"),
        ("app@sha256:12", "its digest"),
        ("user@127.0.0.1/app:1", "HOST or HOST:PORT"),
        (f"app:{'x' * 700}", "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_reference_is_explained(berth, reference, named):
    assert named in berth.fails("image", "pull", reference)
