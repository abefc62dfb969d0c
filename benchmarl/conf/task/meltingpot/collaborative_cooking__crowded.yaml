# No defaults. To cut episodes short, add max_steps: +task.max_steps=500
