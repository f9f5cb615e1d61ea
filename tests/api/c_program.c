/* The whole way through the C ABI, compiled as C99. */
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)
#define EXPECT_OK(call) expect((call) == KILN_OK, #call)
#define EXPECT_REFUSED(call, words) expect((call) == KILN_BAD_INPUT && strstr(kiln_last_error(), words), #call)

static void expect(int holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "failed: %s\nlast error: %s\n", text, kiln_last_error());
  exit(1);
}

static kiln_network* relu_network(void) {
  const int64_t shape[] = {-1, 2};
  const char* const names[] = {"batch", NULL};
  kiln_port port = {0, "x", KILN_F32, 2, shape, names};
  kiln_network* network = NULL;
  kiln_value x = 0, y = 0;
  EXPECT_OK(kiln_network_create(&network));
  EXPECT_REFUSED(kiln_add_input(network, &port, &x), "sizeof");
  port.size = sizeof port;
  EXPECT_OK(kiln_add_input(network, &port, &x));
  EXPECT_REFUSED(kiln_add_softmax(network, 99, 0, &y), "99 is no value");
  EXPECT_REFUSED(kiln_add_cast(network, x, 99, &y), "kiln_dtype");
  EXPECT_REFUSED(kiln_add_elementwise(network, NULL, &x, 1, &y), "null");
  EXPECT_OK(kiln_add_elementwise(network, "relu", &x, 1, &y));
  EXPECT_OK(kiln_add_output(network, "y", y));
  return network;
}

int main(void) {
  const char* const options[] = {"device", "cpu", "effort", "0", "dim", "batch=1:2:4", NULL};
  const char* const unpaired[] = {"device", NULL};
  const int64_t shape[] = {2, 2};
  const float x[] = {-1, 2, -3, 4}, want[] = {0, 2, 0, 4};
  kiln_network* network = relu_network();
  kiln_plan* plan = NULL;
  kiln_engine* engine = NULL;
  kiln_context* context = NULL;
  struct {
    kiln_port port;
    int later_field;
  } longer = {{0}, 7};
  const void* y = NULL;
  char small[8];
  size_t bytes = 0;

  EXPECT_REFUSED(kiln_build(NULL, options, NULL, &plan), "`network` is null");
  EXPECT_REFUSED(kiln_build(network, unpaired, NULL, &plan), "no value");
  EXPECT(plan == NULL);
  EXPECT_OK(kiln_build(network, options, NULL, &plan));
  kiln_network_destroy(network);
  EXPECT_REFUSED(kiln_plan_to_bytes(plan, small, sizeof small, &bytes), "buffer has 8");
  EXPECT_REFUSED(kiln_engine_create(plan, options, NULL, &engine), "no option \"effort\"");
  EXPECT_OK(kiln_engine_create(plan, NULL, NULL, &engine));
  kiln_plan_destroy(plan);

  longer.port.size = sizeof longer;
  EXPECT_OK(kiln_engine_port(engine, KILN_OUTPUT, 0, &longer.port));
  EXPECT(strcmp(longer.port.dim_names[0], "batch") == 0 && longer.port.shape[1] == 2 && longer.later_field == 7);
  EXPECT_OK(kiln_context_create(engine, &context));
  kiln_engine_destroy(engine);

  EXPECT_OK(kiln_context_set_shape(context, 0, shape, 2));
  EXPECT_REFUSED(kiln_context_set_input(context, 0, KILN_F32, NULL, sizeof x), "null");
  EXPECT_REFUSED(kiln_context_set_images(context, 0, NULL, 1), "null");
  EXPECT_OK(kiln_context_set_input(context, 0, KILN_F32, x, sizeof x));
  EXPECT_OK(kiln_context_run(context));
  EXPECT_OK(kiln_context_output(context, 0, KILN_F32, &y, &bytes));
  EXPECT(bytes == sizeof want && memcmp(y, want, bytes) == 0);
  kiln_context_destroy(context);
  kiln_context_destroy(NULL);
  return 0;
}
