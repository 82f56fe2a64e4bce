BEGIN {
    for (row = 0; row < 240; row++)
        for (column = 0; column < 320; column++) {
            a = column / 110 - 2.1
            b = row / 110 - 1.1
            x = y = 0
            for (step = 0; step < 150 && x * x + y * y < 4; step++) {
                next_x = x * x - y * y + a
                y = 2 * x * y + b
                x = next_x
            }
            total += step
        }
    print total
}
