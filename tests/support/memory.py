"""Short ways to judge, offer and look, for tests in which features meet."""

from tests.support.server import result


def judge(repo, run, verdict, token=None, **fields):
    return repo.request("PUT", f"/runs/{run}/verdict", token, json={"verdict": verdict, **fields})


def judge_session(repo, session, verdict, token=None, **fields):
    body = {"verdict": verdict, **fields}
    return repo.namespace.request(
        "PUT", f"/sessions/{session}/verdict", token, json=body, params={"repo": repo.name}
    )


def offer(task="t", question="How many lamps are there?", scope="lamps"):
    return {"scope": scope, "task": task, "question": question}


def verdicts(repo):
    return {run["execution_id"]: run["verdict"] for run in result(repo.get("/runs", limit=200))}


def examples(namespace):
    return result(namespace.get("/examples", limit=200))


def totals(namespace, **query):
    [row] = result(namespace.get("/stats", **query))
    return row["runs"], row["right"], row["wrong"]


def purge(place, token=None, confirm=True, **what):
    return place.request("POST", "/purge", token, json={**what, "confirm": confirm})
