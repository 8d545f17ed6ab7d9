/* Subnormal results are slow on many processors, and diffusion and waves make them in bulk. */
#if defined(__x86_64__)
static u64 float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(u64 mode) { __builtin_ia32_ldmxcsr(mode); }
enum { FLUSH_TO_ZERO = 1 << 15 };
#elif defined(__aarch64__)
static u64 float_mode(void) { u64 mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_float_mode(u64 mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
enum { FLUSH_TO_ZERO = 1 << 24 };
#else
static u64 float_mode(void) { return 0; }
static void set_float_mode(u64 mode) {}
enum { FLUSH_TO_ZERO = 0 };
#endif
