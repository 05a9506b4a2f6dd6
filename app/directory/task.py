from app.platform.runtime import Runtime


def run(runtime: Runtime) -> None:
    pass
