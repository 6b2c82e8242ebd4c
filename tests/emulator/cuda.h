// The subset of CUDA C++ that fastrkr's kernels use, for g++ on Linux.
//
// Blocks run sequentially. Each thread is a coroutine that runs until its next barrier, so a missing barrier gives a
// wrong result in at least one of the two thread orders. Not modeled: races on atomics, inline PTX, flush-to-zero and
// fused rounding.
#include <link.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <string>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // so the library's thread-local segment is exactly the shared memory

struct Index {
  unsigned x, y, z;
};
static Index threadIdx, blockIdx, blockDim, gridDim;
__align__(16) thread_local unsigned char dyn_smem[52 << 10];
using std::max, std::min;

namespace host {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 64 << 10, FINISHED = -1, SHUFFLE = -2;

struct Thread {
  void* registers[5];
  bool has_started;
  int stop_point;  // a barrier's line, FINISHED, SHUFFLE, or 0 before the first yield
};

static Thread threads[MAX_THREADS];
static unsigned long long shuffle_buffers[2][MAX_THREADS];
static void* scheduler[5];
static int current_thread;
static void (*kernel)(void**);
static void** arguments;
static sigjmp_buf abort_context;
static const char* error_message;

[[noreturn]] static void fail(const char* reason) {
  error_message = reason;
  siglongjmp(abort_context, 1);
}

[[gnu::noipa]] static void restore_context(void** registers) { __builtin_longjmp(registers, 1); }

[[gnu::noipa]] static void switch_context(void** save, void** load) {
  if (!__builtin_setjmp(save)) restore_context(load);
}

static void yield_thread(int stop_point) {
  threads[current_thread].stop_point = stop_point;
  switch_context(threads[current_thread].registers, scheduler);
}

static void thread_main() {
  while (true) kernel(arguments), yield_thread(FINISHED);
}

[[gnu::noipa]] static void run_thread(int thread_index) {
  current_thread = thread_index;
  threadIdx = {thread_index % blockDim.x, thread_index / blockDim.x % blockDim.y,
               thread_index / blockDim.x / blockDim.y};
  if (std::exchange(threads[thread_index].has_started, true))
    return switch_context(scheduler, threads[thread_index].registers);
  static char* stacks =
      (char*)mmap(0, size_t(MAX_THREADS) * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + size_t(thread_index) * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES - thread_index % 64 * 64;  // staggered across the cache sets
  makecontext(&context, thread_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs a warp up to its next block barrier. Shuffles need all of its 32 lanes.
static void run_warp(int first_thread, int lane_count, bool reverse_order) {
  while (true) {
    int shuffle_count = 0;
    for (int i = 0; i < lane_count; i++) {
      const int thread_index = first_thread + (reverse_order ? lane_count - 1 - i : i);
      run_thread(thread_index);
      shuffle_count += threads[thread_index].stop_point == SHUFFLE;
    }
    if (!shuffle_count) return;
    if (shuffle_count != 32) fail("only part of a warp reaches a shuffle");
    memcpy(shuffle_buffers[1] + first_thread, shuffle_buffers[0] + first_thread, 32 * sizeof **shuffle_buffers);
  }
}

static void run_block(bool reverse_order) {
  const int thread_count = blockDim.x * blockDim.y * blockDim.z, warp_count = (thread_count + 31) / 32;
  do {
    for (int i = 0; i < warp_count; i++) {
      const int first_thread = 32 * (reverse_order ? warp_count - 1 - i : i);
      run_warp(first_thread, min(32, thread_count - first_thread), reverse_order);
    }
    for (int thread_index = 1; thread_index < thread_count; thread_index++)
      if (threads[thread_index].stop_point != threads[0].stop_point) fail("threads do not all reach the same barrier");
  } while (threads[0].stop_point != FINISHED);
}

static std::pair<unsigned char*, size_t> get_shared_memory() {
  static std::pair<unsigned char*, size_t> segment;
  *(volatile unsigned char*)dyn_smem = 0;  // the loader allocates the segment on first use
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void*) {
        auto* start = (unsigned char*)library->dlpi_tls_data;
        for (auto* header = library->dlpi_phdr; header < library->dlpi_phdr + library->dlpi_phnum; header++)
          if (header->p_type == PT_TLS && start && start <= dyn_smem && dyn_smem < start + header->p_memsz)
            segment = {start, header->p_memsz};
        return 0;
      },
      nullptr);
  return segment;
}

// Runs the kernel over the grid, and returns an error message or null.
static const char* launch(void (*entry)(void**), const Index* shape, size_t dynamic_bytes, bool reverse_order,
                          void** args) {
  static char handler_stack[1 << 16];
  const int signals[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
  stack_t signal_stack{handler_stack, 0, sizeof handler_stack}, previous_stack;
  struct sigaction action{}, previous_actions[4];
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int signal) { fail(signal == SIGSEGV ? "access out of bounds" : "undefined behavior"); };
  sigaltstack(&signal_stack, &previous_stack);
  for (int i = 0; i < 4; i++) sigaction(signals[i], &action, &previous_actions[i]);

  gridDim = shape[0], blockDim = shape[1], kernel = entry, arguments = args, error_message = nullptr;
  if (sigsetjmp(abort_context, 1)) {
    for (Thread& thread : threads) thread.has_started = false;
  } else {
    const auto [shared, shared_bytes] = get_shared_memory();
    const size_t block_count = size_t(gridDim.x) * gridDim.y * gridDim.z;
    for (size_t i = 0; i < block_count; i++) {
      const size_t b = reverse_order ? block_count - 1 - i : i;
      blockIdx = {unsigned(b % gridDim.x), unsigned(b / gridDim.x % gridDim.y), unsigned(b / gridDim.x / gridDim.y)};
      memset(shared, 0xFF, shared_bytes);  // an uninitialized read gives NaN
      run_block(reverse_order);
      if (std::count(dyn_smem + dynamic_bytes, dyn_smem + dynamic_bytes + 512, 0xFF) != 512)
        fail("write past dynamic shared memory");
    }
  }
  for (int i = 0; i < 4; i++) sigaction(signals[i], &previous_actions[i], nullptr);
  sigaltstack(&previous_stack, nullptr);
  return error_message;
}

// Returns the NumPy type code, prefixed by "r" for a pointer to const, "w" for another pointer and "=" for a value.
template <typename Parameter>
std::string describe_parameter() {
  using T = std::remove_pointer_t<Parameter>;
  std::string text = !std::is_pointer_v<Parameter> ? "=" : std::is_const_v<T> ? "r" : "w";
  return text + (std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u") + char('0' + sizeof(T)) + " ";
}

template <typename... Parameters>
const char* get_signature(void (*)(Parameters...)) {
  static const std::string text = (describe_parameter<Parameters>() + ...);
  return text.c_str();
}

template <typename... Parameters>
void call_kernel(void (*function)(Parameters...), void** args) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    function(*static_cast<Parameters*>(args[I])...);
  }(std::index_sequence_for<Parameters...>{});
}

}  // namespace host

#define EXPORT_KERNEL(...)                                                                                         \
  extern "C" const char* get_signature() { return host::get_signature(&__VA_ARGS__); }                             \
  extern "C" const char* launch(const Index* shape, size_t dynamic_bytes, bool reverse_order, void** args) {       \
    return host::launch([](void** a) { host::call_kernel(&__VA_ARGS__, a); }, shape, dynamic_bytes, reverse_order, \
                        args);                                                                                     \
  }

#define __syncthreads() host::yield_thread(__LINE__)

template <typename T>
T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  memcpy(&host::shuffle_buffers[0][host::current_thread], &value, sizeof value);
  host::yield_thread(host::SHUFFLE);
  memcpy(&value, &host::shuffle_buffers[1][host::current_thread ^ lane_mask], sizeof value);
  return value;
}

template <typename T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

inline unsigned __vsadu4(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += abs(int(a >> shift & 255) - int(b >> shift & 255));
  return sum;
}

inline unsigned __vminu2(unsigned a, unsigned b) { return min(a & 0xFFFF, b & 0xFFFF) | min(a >> 16, b >> 16) << 16; }

inline unsigned __dp2a_lo(unsigned halves, unsigned bytes, unsigned sum) {
  return sum + (halves & 0xFFFF) * (bytes & 255) + (halves >> 16) * (bytes >> 8 & 255);
}

inline float __fmul_rn(float a, float b) { return a * b; }

inline double __dmul_rn(double a, double b) { return a * b; }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
