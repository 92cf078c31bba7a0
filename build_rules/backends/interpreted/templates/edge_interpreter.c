/* Loads a model when it is first used, and keeps it until the program ends. */
#include "edge_interpreter.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "edge.h"

int edge_interpreted_fail(const struct edge_interpreted_model *model, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fprintf(stderr, "%s: ", model->file);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    return 1;
}

static void unload(struct edge_interpreted_model *model)
{
    if (model->session)
        model->interpreter->unload(model);
    free(model->session);
    model->session = NULL;
}

static int try_to_load(struct edge_interpreted_model *model)
{
    const char *path = edge_bundle_path(model->file);
    struct stat file;
    if (stat(path, &file) != 0)
        return edge_interpreted_fail(model, "%s; copy the whole bundle", strerror(errno));
    if ((size_t)file.st_size != model->file_bytes)
        return edge_interpreted_fail(model, "the program was built for another file; copy the whole bundle");
    model->session = calloc(1, model->interpreter->session_bytes(model->inputs + model->outputs));
    if (!model->session)
        return edge_interpreted_fail(model, "out of memory");
    return model->interpreter->load(model, path);
}

static void load(struct edge_interpreted_model *model)
{
    model->state = try_to_load(model) == 0 ? EDGE_LOADED : EDGE_NOT_LOADABLE;
    if (model->state == EDGE_NOT_LOADABLE)
        unload(model);
}

void *edge_interpreted_input(struct edge_interpreted_model *model, int index)
{
    if (index < 0 || index >= model->inputs)
        return NULL;
    /* Load now, so that the first run's time does not include loading. If loading fails, the run fails too. */
    if (model->state == EDGE_NOT_LOADED)
        load(model);
    return model->tensors[index].data;
}

const void *edge_interpreted_output(const struct edge_interpreted_model *model, int index)
{
    return index < 0 || index >= model->outputs ? NULL : model->tensors[model->inputs + index].data;
}

int edge_interpreted_run(struct edge_interpreted_model *model)
{
    if (model->state == EDGE_NOT_LOADED)
        load(model);
    return model->state == EDGE_LOADED ? model->interpreter->run(model) : 1;
}

void edge_interpreted_reload(struct edge_interpreted_model *model)
{
    if (model->state == EDGE_NOT_LOADED)
        return;
    unload(model);
    load(model);
}
