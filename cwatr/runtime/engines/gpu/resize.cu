// Resize an RGB picture to a square in Pillow's integer arithmetic: rows first, then columns.
// Pillow 13 turns that order round for some shapes, which then differ by a grey level.

typedef long long Int;

struct Axis {
    Int length, stride;  // of the source, in pixels and in bytes
    Int factor;          // this many pixels are averaged first
    Int taps;
    const int *table;    // for each output place: its first source place, then `taps` weights
};

struct Job {
    const unsigned char *source;
    unsigned char *target;
    Int side, channel_stride;
    Axis down, across;
};

const int BITS = 22;  // of a weight's fraction

__device__ int to_byte(int sum) { return min((sum + (1 << (BITS - 1))) >> BITS, 255); }

__device__ int averaged(const Job &job, const unsigned char *plane, Int row, Int column) {
    Int top = row * job.down.factor, bottom = min(top + job.down.factor, job.down.length);
    Int left = column * job.across.factor, right = min(left + job.across.factor, job.across.length);
    unsigned count = (bottom - top) * (right - left), sum = count / 2;
    for (Int y = top; y < bottom; y++)
        for (Int x = left; x < right; x++) sum += plane[y * job.down.stride + x * job.across.stride];
    return count == 1 ? sum : sum * (unsigned)(16777216.0f / count) >> 24;
}

// A thread for each byte of the target, and a row of blocks for each of several stacked pictures.
extern "C" __global__ void resize(Job job) {
    int place = blockIdx.x * blockDim.x + threadIdx.x, side = job.side;
    if (place >= side * side * 3) return;
    const unsigned char *plane = job.source + place % 3 * job.channel_stride;
    plane += blockIdx.y * job.down.length * job.down.stride;
    const int *down = job.down.table + place / 3 / side * (1 + job.down.taps);
    const int *across = job.across.table + place / 3 % side * (1 + job.across.taps);
    int total = 0;
    for (int y = 0; y < job.down.taps; y++) {
        if (!down[1 + y]) continue;  // also where the window reaches past the picture
        int sum = 0;
        for (int x = 0; x < job.across.taps; x++)
            if (across[1 + x]) sum += across[1 + x] * averaged(job, plane, down[0] + y, across[0] + x);
        total += down[1 + y] * to_byte(sum);
    }
    job.target[blockIdx.y * side * side * 3 + place] = to_byte(total);
}
