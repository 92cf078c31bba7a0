/* See trials.c.j2. */
void *trials_input(int index);
const void *trials_output(int index);
int trials_run(void);
void trials_reset(void);
