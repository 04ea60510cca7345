/* A module with two commands flagged `readonly` that answer with the number of their call, as a
 * cursor does. It looks up the few functions that it needs, so that it builds without headers. */

typedef int Command(void *context, void **arguments, int count);

static int (*reply_with_integer)(void *context, long long value);
static long long pages, documents;

static int next_page(void *context, void **arguments, int count) {
    return reply_with_integer(context, ++pages);
}

static int next_document(void *context, void **arguments, int count) {
    return reply_with_integer(context, ++documents);
}

int RedisModule_OnLoad(void *context, void **arguments, int count) {
    int (*look_up)(const char *name, void *function) = *(void **)context;
    void (*name_module)(void *context, const char *name, int version, int api_version);
    int (*create)(void *context, const char *name, Command *command, const char *flags,
                  int first_key, int last_key, int key_step);
    look_up("RedisModule_SetModuleAttribs", &name_module);
    look_up("RedisModule_CreateCommand", &create);
    look_up("RedisModule_ReplyWithLongLong", &reply_with_integer);
    name_module(context, "pager", 1, 1);
    return create(context, "FT.CURSOR", next_page, "readonly", 0, 0, 0) ||
           create(context, "JSON.GET", next_document, "readonly", 0, 0, 0);
}
