import json
import shutil

MISTAKES = [
    ("metric: rouge_l", 'Add "targets"'),
    ("metric: token_f1, targets: ['?!']", "no word"),
    ("metric: numeric, targets: [No. 4 or 5]", '"No. 4 or 5", which is no number in case'),
    ("metric: numeric, targets: [1], extras: {tolerance: -1}", "extras.tolerance"),
    ("metric: numeric, targets: [1], extras: {tolerance: 5%}", "extras.tolerance"),
    ("metric: multiple_choice, targets: [Paris]", "letter"),
    ("metric: json_schema", "extras.schema"),
    ("metric: json_schema, extras: {schema: {type: text}}", "extras.schema.type"),
    ("metric: json_schema, extras: {schema: {items: {$ref: other.json}}}", "Nothing is fetched"),
    ("metric: code_exec", "Give one of them"),
    ("metric: code_exec, extras: {io_pairs: []}", "no pairs"),
    ("metric: code_exec, extras: {io_pairs: [1, 2]}", "[input, output]"),
    ("metric: code_exec, extras: {test: 'def ('}", "not Python"),
    ("metric: code_exec, extras: {test: 'x = 1'}", "check(candidate)"),
    ("metric: code_exec, extras: {io_pairs: [[1, 2]], timeout: 0}", "extras.timeout"),
    ("metric: numeric, targets: [1], extras: {tolerence: 1}", 'Did you mean "tolerance"'),
    ("metric: code_exec, extras: {io_pairs: [[1, 2]], require_bubblewarp: true}", "Did you mean"),
    ("metric: json_schema, extras: {schema: {items: {requried: [a]}}}", 'mean "required"'),
    ("must: {is_json: {minlength: 1}}", 'Did you mean "minLength"'),
    ("metric: mine", "Give a unit."),
]


def test_mistakes_are_collection_errors(project):
    project.write(
        "conftest.py",
        """
        def validate(targets, extras):
            raise ValueError("Give a unit.")

        def pytest_llmeval_register(registry):
            registry.add_metric("mine", lambda *_: 1, validate=validate)
        """,
    )
    cases = [f"- {{id: c{n}, prompt: p, {keys}}}" for n, (keys, _) in enumerate(MISTAKES)]
    project.write("cases/a.yaml", "\n".join(cases))
    ran = project.run()
    assert ran.code == 2
    for line, (_, words) in enumerate(MISTAKES, 1):
        assert words in ran.text.partition(f"cases/a.yaml:{line}: ")[2].partition("\n")[0]


ADAPTER = """
    import json

    class Adapter:
        batch_size = 4

        def generate(self, prompts):
            with open("calls.jsonl", "a") as calls:
                calls.write(json.dumps(prompts) + "\\n")
            if "broken" in prompts:
                raise OSError("out of order")
            return [prompt.partition(": ")[2] or prompt for prompt in prompts]
"""


def take_calls(project):
    file = project.path / "calls.jsonl"
    calls = sorted(map(json.loads, file.read_text().splitlines()))
    file.unlink()
    return calls


def test_the_harness_tasks_run_unchanged(project, shared_folder):
    shutil.copytree(shared_folder / "data/harness/tasks", project.path / "cases")
    project.write("app.py", ADAPTER)
    ran = project.run(model="python:app:Adapter")
    assert ran.outcomes == {"passed": 10, "failed": 15}
    assert {row["suite"] for row in ran.rows if row["status"] == "passed"} == {
        "generation",
        "summary",
    }


def test_a_batch_is_generated_once_and_only_for_what_is_not_cached(any_project):
    any_project.write("app.py", ADAPTER)
    any_project.settings('[models.app]\nspec = "python:app:Adapter"\nversion = "1"')

    def run(prompts):
        cases = [{"id": prompt, "prompt": prompt, "must": prompt} for prompt in prompts]
        any_project.write_jsonl("cases/a.jsonl", cases)
        return any_project.run(model="app")

    assert run("acegik").outcomes == {"passed": 6}
    assert take_calls(any_project) == [list("aceg"), list("ik")]
    ran = run([*"abcdefghijk", "broken"])
    assert take_calls(any_project) == [list("bdfh"), ["j", "broken"]]
    assert {id for id, status in ran.statuses.items() if status != "passed"} == {"j", "broken"}


def test_each_file_keeps_the_adapter_that_its_fixture_made(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def llmeval_model(request):
            class Adapter:
                def generate(self, prompts):
                    return [request.path.stem] * len(prompts)

            return Adapter()
        """,
    )
    for name in ("one", "two"):
        project.write(f"cases/{name}.yaml", f"- {{prompt: p, must: {name}}}")
    assert project.run().outcomes == {"passed": 2}
