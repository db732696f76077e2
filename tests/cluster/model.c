/* A model for an image that has nothing else. It prints timings and a log of its own until SIGUSR1. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t stopping;

static void stop(int number) { stopping = number; }

int main(void) {
  long requests = 0;
  signal(SIGUSR1, stop);
  printf("%s %s\n", getenv("spring.profiles.active"), getenv("LD_PRELOAD"));
  for (; !stopping && requests < 3000; requests++) {
    printf("request %ld ... ", requests);
    for (int line = 0; line < 4000; line++)
      puts("onednn_verbose,v1,primitive,exec,cpu,matmul,brg:avx2,undef,src:f32::blocked:ab::f0 "
           "wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,,,16x32:32x8,0.02");
    puts("done \x1b[32m\xff\x1b[0m");
    fflush(stdout);
    usleep(100000);
  }
  printf("last words after %ld", requests);
  return 0;
}
