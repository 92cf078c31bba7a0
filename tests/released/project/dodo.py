from build_rules import Step, project_tasks

picture = Step(
    name="picture",
    doc="Turn a drawing into a C header",
    action="drawing:to_header",
    inputs={"drawing": "one.txt"},
    outputs={"header": "build/generated/picture.h"},
    options={"ink": "#"},
)
task_edge, DOIT_CONFIG = project_tasks(steps=[picture])
