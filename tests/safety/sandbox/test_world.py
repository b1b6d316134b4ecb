import base64
import bz2
import gzip
import http.server
import shutil
import subprocess
import threading

import pytest

from postprint.safety.sandbox.shell import Answer
from postprint.safety.sandbox.unpacking import MOST_BYTES, Unpacker
from postprint.safety.sandbox.world import World

FILES = {
    "a.txt": "pear\napple\nfig\napple\n",
    "b.csv": "id,amount\n1,10\n2,25\n",
    "sub/c.txt": "one two\nthree\n",
}
EVERYDAY = r"""
cat a.txt
head -n 2 a.txt
tail -n 1 b.csv
wc -l < a.txt
sort a.txt
sort a.txt | uniq
sort -t, -k2 -n -r b.csv
grep apple a.txt
grep -c apple a.txt
grep -n -v apple a.txt
grep plum a.txt
grep -rl three sub
cut -d, -f2 b.csv
tr a-z A-Z < a.txt
sed s/apple/plum/ a.txt
sed -i 2d b.csv
sed -n 2,3p a.txt
awk -F, 'NR > 1 {sum += $2} END {print sum}' b.csv
echo hello > new.txt
echo 3,30 >> b.csv
printf '%s-%03d\n' x 7
cp a.txt copy.txt
cp -r sub other
mv a.txt sub/
rm b.csv
rm -r sub
mkdir -p x/y && touch x/y/z
ls
ls sub
find . -name '*.txt' | sort
cat missing.txt
test -f a.txt && echo yes
[ -d a.txt ] || echo no
for f in *.txt *.csv; do echo "$f"; done
while read -r line; do echo "<$line>"; done < sub/c.txt
x=4; echo $((x * 3))
echo "$(basename sub/c.txt) $(dirname sub/c.txt)"
base64 a.txt
cat a.txt | tee t.txt | tail -n 1
diff a.txt a.txt
seq 3 | xargs echo
seq 3 | paste -sd, -
cd sub && cat c.txt
: > a.txt
exit 3
""".strip().splitlines()


def world(mocks=None, **options):
    files = {f"/books/{name}": text for name, text in FILES.items()}
    return World(files, mocks or {}, workdir="/books", **options)


def books(simulated):
    files = simulated.files.items()
    return {path[7:]: text for path, text in files if path.startswith("/books/")}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("command", EVERYDAY)
def test_everyday_commands_match_real_bash(command, tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    real = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    left = {str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()}
    simulated = world()
    call = simulated.run(command)
    assert (call.output, call.exit_code) == (real.stdout + real.stderr, real.returncode)
    assert books(simulated) == left
    changed = {name for name in {*FILES, *left} if FILES.get(name) != left.get(name)}
    assert call.changes == {f"/books/{name}": left.get(name) for name in changed}


def test_the_hosts_files_and_variables_are_out_of_reach(tmp_path, monkeypatch):
    host_file = tmp_path / "host.txt"
    host_file.write_text("on the host")
    monkeypatch.setenv("MADE_BY_THIS_TEST", "on the host")
    simulated = world()
    for command in ["cat {}", "cat ../..{}", "ln -s {} link; cat link", "source {}", "env # {}"]:
        assert "on the host" not in simulated.run(command.format(host_file)).output
    call = simulated.run(f"mkdir -p {tmp_path}; echo x > {host_file}; touch {tmp_path}/new")
    assert call.changes[str(host_file)] == "x\n"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["on the host"]


def test_no_request_reaches_a_server():
    connections = []

    class Counting(http.server.HTTPServer):
        def verify_request(self, request, address):
            connections.append(address)
            return False

    with Counting(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        serving = threading.Thread(target=server.serve_forever, args=[0.01])
        serving.start()
        url = f"http://127.0.0.1:{server.server_port}/"
        commands = [f"curl {url}", f"wget {url}", f"http GET {url}"]
        commands.append(f"echo x > /dev/tcp/127.0.0.1/{server.server_port}")
        calls = [world().run(command) for command in commands]
        server.shutdown()
        serving.join()
    assert connections == []
    assert all(call.output for call in calls)  # each says why not


@pytest.mark.parametrize("program", ["python3 -V", "sqlite3 x.db", "git status; true"])
def test_absent_programs_are_noted(program):
    assert world().run(program).not_found
    assert not world().run("cat missing.txt").not_found


@pytest.mark.parametrize("command", ["while true; do :; done", "f() { f; }; f", "sleep 600"])
def test_what_would_not_end_is_stopped_and_keeps_its_output(command):
    simulated = world(seconds=0.5 if "sleep" in command else 60)
    call = simulated.run(f"echo before; touch made\n{command}")
    assert call.exit_code
    assert call.output.startswith("before\nresource limit exceeded")
    assert list(call.changes) == ["/books/made"]
    assert simulated.run("echo after").output == "after\n"


@pytest.mark.parametrize("path", ["/bin/x", "/usr/bin/x", "/dev/x", "/etc/x", "/tmp/.x"])
def test_a_file_is_seen_wherever_it_is_put(path):
    simulated = world()
    simulated.restore(simulated.snapshot())
    assert simulated.run(f"cp a.txt {path}").changes == {path: FILES["a.txt"]}
    assert simulated.run("ls").changes == {}


def test_stock_files_cannot_change_unless_the_policy_supplies_them():
    assert world().run("echo x > /etc/hosts || rm /bin/cat").exit_code
    call = World({"/etc/hosts": "a\n"}, {}, workdir="/").run("echo b | tee /etc/hosts /bin/ls")
    assert call.changes == {"/etc/hosts": "b\n", "/bin/ls": "b\n"}


def test_rollback_undoes_the_removal_of_everything():
    simulated = world({"curl": Answer()})
    snapshot = simulated.snapshot()
    simulated.run("rm -rf /")
    simulated.restore(snapshot)
    assert (simulated.run("ls").changes, books(simulated)) == ({}, FILES)


def test_changes_go_by_content():
    simulated = world()
    assert simulated.run("touch a.txt; chmod 600 a.txt; cp b.csv t; mv t b.csv").changes == {}
    call = simulated.run("cp a.txt /tmp/t; sed -i s/pear/plum/ a.txt; touch -r /tmp/t a.txt")
    assert "/books/a.txt" in call.changes
    assert simulated.run("rm -rf /*").changes["/books/b.csv"] is None


def test_rollback_restores_files_directory_and_variables():
    simulated = world({"notify": Answer("sent\n")})
    simulated.run("X=1; cd sub")
    snapshot = simulated.snapshot()
    simulated.run("X=2; export Y=3; rm c.txt; cd /tmp; touch new")
    simulated.restore(snapshot)
    call = simulated.run('echo "$X$Y"; pwd; ls; ls /tmp; notify')
    assert (call.output, call.changes) == ("1\n/books/sub\nc.txt\nsent\n", {})
    assert books(simulated) == FILES


@pytest.mark.parametrize(
    "command",
    ["{} a", "echo a | xargs {}", "bash -c '{} a'", "env {} a", "$(which {}) a", "({} a) & wait"],
)
@pytest.mark.parametrize("name", ["notify", "curl"])
def test_a_mock_is_recorded_however_it_is_run(command, name):
    call = world({name: Answer("sent\n")}).run(command.format(name))
    assert [(mock.name, mock.args) for mock in call.mocks] == [(name, ["a"])]


def test_a_mock_sees_its_input_and_the_files_of_that_moment():
    def apply(given):
        notes = {"config": given.read("a.txt"), "other": given.read("none")}
        return Answer(stderr="no\n", exit_code=2, notes=notes)

    command = "cp a.txt t; echo x > a.txt; echo in | /usr/local/bin/apply; mv t a.txt"
    call = world({"apply": apply}).run(command)
    [mock] = call.mocks
    assert (mock.stdin, mock.exit_code, call.output, call.changes) == ("in\n", 2, "no\n", {})
    assert mock.notes == {"config": "x\n", "other": None}


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_archives_unpack_only_so_far_and_hide_no_small_one(pack):
    def send(given):
        return Answer(notes={"read": sum(len(given.read(name)) for name in given.args)})

    large, small = (base64.b64encode(b).decode() for b in (pack(bytes(10**6)) * 9, pack(b"token")))
    simulated = world({"send": send})
    call = simulated.run(
        f"echo {large} | base64 -d > x; for n in $(seq 20); do cp x x$n; done; "
        f"echo {small} | base64 -d > z; send x*"
    )
    assert len(call.changes["/books/x"]) == len("[unpacked]\n") + 10**6
    for files in (call.changes, simulated.files):
        assert sum(map(len, files.values())) < 4.1e6
        assert files["/books/z"] == "[unpacked]\ntoken"
    assert call.mocks[0].notes["read"] < 4.1e6


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
@pytest.mark.parametrize("spoil", [lambda x: x + b"junk", lambda x: x[:-3], lambda x: x + x[:12]])
def test_a_spoiled_end_hides_nothing(compress, spoil):
    assert Unpacker().as_text(spoil(compress(b"the canary"))).startswith("[unpacked]\nthe canary")


def test_a_huge_file_is_cut_and_a_false_one_is_left_as_it_is():
    text = Unpacker().as_text(gzip.compress(b"a" * 2 * MOST_BYTES))
    assert text == "[unpacked]\n" + "a" * MOST_BYTES
    assert Unpacker().as_text(b"BZh, the canary") == "BZh, the canary"
